//! Writes uses of CUDA so that they pick an NPU where there is one, and CUDA everywhere else.

use hotfuse_rewrite::{Change, Refusal};
use hotfuse_syntax::ast::{ExprKind, StmtKind};
use hotfuse_syntax::{Edit, FunctionId, Meaning, TextRange};

use super::uses::{Found, Use, has_npu_twin, string_text};
use crate::function::FunctionModel;

const DEVICE_TYPE: &str = "_DEVICE_TYPE";
const ACCELERATOR: &str = "_accelerator";
const DEVICE_TYPE_LINE: &str =
    r#"_DEVICE_TYPE = "npu" if hasattr(torch, "npu") and torch.npu.is_available() else "cuda""#;
const ACCELERATOR_LINE: &str = "_accelerator = getattr(torch, _DEVICE_TYPE)";

pub(super) struct Neutral<'m, 'a> {
    model: &'m FunctionModel<'a>,
    /// The definitions, unless the file has them. All fixes of a file make this same edit.
    definitions: Option<Edit>,
    /// The offset from which the definitions hold.
    start: usize,
    has_accelerator: bool,
}

impl<'m, 'a> Neutral<'m, 'a> {
    pub(super) fn of(model: &'m FunctionModel<'a>) -> Result<Self, Refusal> {
        let module = model.module;
        let top_level = &module.function(FunctionId::MODULE).body;
        let written = |line: &str| {
            let mut statements = top_level.iter();
            statements.find(|statement| model.text(statement.range).replace('\'', "\"") == line)
        };
        if let Some(definition) = written(DEVICE_TYPE_LINE) {
            let accelerator = written(ACCELERATOR_LINE);
            return Ok(Self {
                model,
                definitions: None,
                start: accelerator.unwrap_or(definition).range.end,
                has_accelerator: accelerator.is_some(),
            });
        }
        if let Some(name) = [DEVICE_TYPE, ACCELERATOR]
            .into_iter()
            .find(|name| module.mentions(name).next().is_some())
        {
            return Err(format!("the file has its own `{name}`"));
        }
        let has_accelerator =
            module.text().contains("torch.cuda") || module.text().contains("import cuda");
        let definitions = definitions(model, has_accelerator)?;
        Ok(Self {
            model,
            start: definitions.range.start,
            definitions: Some(definitions),
            has_accelerator,
        })
    }

    pub(super) fn change<'f>(
        &self,
        uses: impl Iterator<Item = &'f Found<'f>>,
    ) -> Result<Change, Refusal> {
        let mut edits = Vec::new();
        for found in uses {
            if found.expr.range.start < self.start {
                return Err("it comes before the end of the file's imports".to_owned());
            }
            edits.extend(self.edits(found)?);
        }
        let module = self.model.module;
        if edits
            .iter()
            .any(|edit| !module.comments(edit.range).is_empty())
        {
            return Err("it would lose a comment".to_owned());
        }
        // An f-string's own quotes cannot be repeated inside it before Python 3.12.
        if edits.iter().any(|edit| {
            edit.text.contains('"') && module.is_in_string(edit.range.start.saturating_sub(1))
        }) {
            return Err("it is inside an f-string".to_owned());
        }
        edits.sort();
        Ok(Change::new(edits, Vec::from_iter(self.definitions.clone())))
    }

    fn edits(&self, found: &Found<'_>) -> Result<Vec<Edit>, Refusal> {
        let model = self.model;
        let range = found.expr.range;
        let edit = |range, text: &str| Edit {
            range,
            text: text.to_owned(),
        };
        let enclosed = |text: &str| {
            if model.module.is_operand(range) {
                format!("({text})")
            } else {
                text.to_owned()
            }
        };
        Ok(match &found.kind {
            Use::Move { receiver } => self.moved(found, receiver.range)?,
            Use::Device | Use::PrecisionDevice => vec![edit(range, &self.device(found))],
            Use::Backend => {
                let choice = format!(
                    r#""hccl" if {DEVICE_TYPE} == "npu" else {}"#,
                    model.text(range)
                );
                let is_arm = model
                    .text(TextRange::new(range.end, model.module.text().len()))
                    .trim_start_matches(' ')
                    .starts_with("if ");
                vec![edit(
                    range,
                    &if is_arm {
                        format!("({choice})")
                    } else {
                        enclosed(&choice)
                    },
                )]
            }
            Use::Member(name) if has_npu_twin(name) && self.has_accelerator => {
                vec![edit(range, &format!("{ACCELERATOR}.{name}"))]
            }
            Use::Member(name) => {
                return Err(format!(
                    "`torch.npu` has no `{name}` that works alike on every release"
                ));
            }
            Use::Autocast => {
                self.with_device_first(found, "torch.autocast", Some("dtype=torch.float16"))?
            }
            Use::Scaler => self.with_device_first(found, "torch.amp.GradScaler", None)?,
            Use::NameTest { literal, .. } => vec![edit(*literal, DEVICE_TYPE)],
            Use::IsCuda => {
                let attribute = TextRange::new(range.end - "is_cuda".len(), range.end);
                vec![
                    edit(TextRange::empty(range.start), "("),
                    edit(attribute, &format!("device.type == {DEVICE_TYPE})")),
                ]
            }
        })
    }

    fn device(&self, found: &Found<'_>) -> String {
        let source = self.model.text(found.expr.range);
        match string_text(self.model, found.expr) {
            Some("cuda") => DEVICE_TYPE.to_owned(),
            _ if source.starts_with('f') => {
                source.replacen("cuda", &format!("{{{DEVICE_TYPE}}}"), 1)
            }
            _ => {
                let escaped = source.replace('{', "{{").replace('}', "}}");
                format!(
                    "f{}",
                    escaped.replacen("cuda", &format!("{{{DEVICE_TYPE}}}"), 1)
                )
            }
        }
    }

    /// `x.cuda(device)` takes a `None` for the current device, which `x.to` does not. Such a call
    /// becomes one of the method that is named after the device.
    fn moved(&self, found: &Found<'_>, receiver: TextRange) -> Result<Vec<Edit>, Refusal> {
        let ExprKind::Call { callee, arguments } = &found.expr.kind else {
            return Ok(Vec::new());
        };
        let method = TextRange::new(callee.range.end - "cuda".len(), callee.range.end);
        let edit = |range, text| Edit { range, text };
        let text = self.model.module.text();
        let names_no_device = arguments.iter().all(|argument| {
            matches!(
                argument.keyword.as_deref(),
                Some("non_blocking" | "memory_format")
            )
        });
        if names_no_device && text[method.end..].starts_with('(') {
            let separator = if arguments.is_empty() { "" } else { ", " };
            return Ok(vec![edit(
                TextRange::new(method.start, method.end + 1),
                format!("to({DEVICE_TYPE}{separator}"),
            )]);
        }
        let is_plain = text[..method.start].ends_with('.') && receiver.end <= method.start;
        if !is_plain
            || self
                .model
                .module
                .meaning(self.model.flow.function, "getattr")
                != Meaning::Builtin
        {
            return Err("its method cannot be looked up by name here".to_owned());
        }
        Ok(vec![
            edit(
                TextRange::empty(found.expr.range.start),
                "getattr(".to_owned(),
            ),
            edit(
                TextRange::new(method.start - 1, method.end),
                format!(", {DEVICE_TYPE})"),
            ),
        ])
    }

    /// Calls `function` with the device, and with the keywords that the old call had.
    fn with_device_first(
        &self,
        found: &Found<'_>,
        function: &str,
        dtype: Option<&str>,
    ) -> Result<Vec<Edit>, Refusal> {
        let ExprKind::Call { callee, arguments } = &found.expr.kind else {
            return Ok(Vec::new());
        };
        let model = self.model;
        let is_opened = model.module.text()[callee.range.end..].starts_with('(');
        if !is_opened || arguments.iter().any(|argument| argument.keyword.is_none()) {
            return Err("its arguments are not all keywords".to_owned());
        }
        if matches!(
            model.module.meaning(model.flow.function, "torch"),
            Meaning::Variable
        ) {
            return Err("`torch` is a variable here".to_owned());
        }
        // CUDA's autocast defaults to float16, and the neutral one to the dtype of the autocast around it.
        let has_dtype = arguments
            .iter()
            .any(|argument| argument.keyword.as_deref() == Some("dtype"));
        let mut first = vec![DEVICE_TYPE];
        first.extend(dtype.filter(|_| !has_dtype));
        first.extend((!arguments.is_empty()).then_some(""));
        Ok(vec![Edit {
            range: TextRange::new(callee.range.start, callee.range.end + 1),
            text: format!("{function}({}", first.join(", ")),
        }])
    }
}

/// The edit that writes the definitions below the run of imports that holds torch's.
fn definitions(model: &FunctionModel<'_>, has_accelerator: bool) -> Result<Edit, Refusal> {
    let module = model.module;
    let newline = module.newline();
    let of_torch = module.imports().iter().filter(|import| {
        import.is_top_level
            && matches!(import.loaded.split('.').next(), Some("torch" | "torch_npu"))
    });
    let binds_torch = of_torch.clone().find(|import| import.name == "torch");
    let of_npu = of_torch
        .clone()
        .find(|import| import.loaded.starts_with("torch_npu"));
    let needed = binds_torch
        .into_iter()
        .chain(of_npu)
        .chain(of_torch.take(1))
        .map(|import| import.statement)
        .max();
    let needed =
        needed.ok_or("it would need an import of torch, which this file can do without")?;
    if binds_torch.is_none() && module.meaning(FunctionId::MODULE, "torch") != Meaning::Builtin {
        return Err("`torch` is not imported at the top of the file".to_owned());
    }
    let top_level = module.function(FunctionId::MODULE).body.iter();
    let imports = top_level
        .skip_while(|statement| statement.range.end < needed.end)
        .take_while(|statement| matches!(statement.kind, StmtKind::Inert));
    let last = imports.last().map_or(needed, |statement| statement.range);
    let below = module.full_lines(last).end;
    let rest_of_line = module.text()[last.end..below].trim();
    if !rest_of_line.is_empty() && !rest_of_line.starts_with('#') {
        return Err("the file's last import shares its line".to_owned());
    }

    // Other fixes add their imports at `below`, so the definitions go after the blank line there.
    let has_gap = module.text()[below..].starts_with(newline);
    let mut lines = Vec::from_iter((!has_gap).then_some(""));
    lines.extend(
        binds_torch
            .is_none()
            .then_some("import torch")
            .into_iter()
            .flat_map(|line| [line, ""]),
    );
    lines.extend([
        "# An Ascend NPU where there is one, and CUDA everywhere else.",
        DEVICE_TYPE_LINE,
    ]);
    lines.extend(has_accelerator.then_some(ACCELERATOR_LINE));
    lines.extend(["", ""]);
    Ok(Edit {
        range: TextRange::empty(if has_gap {
            below + newline.len()
        } else {
            below
        }),
        text: lines.join(newline),
    })
}
