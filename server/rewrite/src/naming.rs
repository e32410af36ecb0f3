//! Makes names for an extracted function and its parameters from the user's own names.

use hotfuse_semantic::function::FunctionFacts;
use hotfuse_semantic::region::{End, Input, InputKind, Region, Spelling};
use hotfuse_syntax::ast::StmtKind;

/// A shorter variable, such as `x`, says too little to be part of a function's name.
const MIN_TELLING_LENGTH: usize = 4;

/// Names the function for `region` after its layer or function, and after the variable that it
/// computes: `llama_mlp`, `attention_scores`.
pub(crate) fn helper_stem(facts: &FunctionFacts<'_>, region: &Region) -> String {
    let function = facts.function().name.trim_matches('_');
    let owner = match facts.class_name() {
        Some(class) if matches!(function, "forward" | "call") => snake_case(class),
        _ => function.to_owned(),
    };
    match target(facts, region).filter(|name| name.len() >= MIN_TELLING_LENGTH) {
        Some(variable) if !owner.contains(variable) => format!("{owner}_{variable}"),
        _ => owner,
    }
}

/// Like [`helper_stem`], but tells apart the regions of a function, and the methods of classes.
/// `n_earlier` is the number of regions before this one that have the same helper's stem.
pub(crate) fn kernel_stem(facts: &FunctionFacts<'_>, region: &Region, n_earlier: usize) -> String {
    let mut stem = helper_stem(facts, region);
    if let Some(class) = facts.class_name().map(snake_case)
        && !stem.starts_with(&class)
    {
        stem = format!("{class}_{stem}");
    }
    match n_earlier {
        0 => stem,
        _ => format!("{stem}_{}", n_earlier + 1),
    }
}

/// The variable that the region's whole result is assigned to.
fn target<'a>(facts: &FunctionFacts<'a>, region: &Region) -> Option<&'a str> {
    let End::Expression { range, .. } = region.end else {
        return None;
    };
    match &facts.statements_around(range).pop()?.kind {
        StmtKind::Assign { targets, value } if value.range == range => targets.first()?.last_name(),
        _ => None,
    }
}

/// Names the parameter for an input: `alpha` for `self.alpha`, `up_proj_out` for `self.up_proj(x)`.
pub(crate) fn parameter_stem(facts: &FunctionFacts<'_>, input: &Input) -> String {
    let source = facts.text(input.range);
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    let (path, rest) = source.split_at(source.find(|c| !is_in_path(c)).unwrap_or(source.len()));
    let last = path
        .rsplit('.')
        .next()
        .unwrap_or_default()
        .trim_start_matches('_');
    let is_name = last.starts_with(char::is_alphabetic);
    match input.spelling {
        // Without its underscore, a private attribute may be spelled like a keyword.
        Spelling::Path if is_name && path.ends_with(&format!(".{last}")) => last.to_owned(),
        _ if input.kind == InputKind::Method && is_name => format!("{last}_fn"),
        _ if is_name && rest.starts_with('(') => format!("{last}_out"),
        _ if is_name && rest.starts_with('[') => format!("{last}_item"),
        _ if facts.matrix_product(input.value).is_some() => "product".to_owned(),
        _ if is_name && rest.is_empty() => format!("{last}_value"),
        _ => "operand".to_owned(),
    }
}

/// `Qwen2RMSNorm` gives `qwen2_rms_norm`. Two letters are no word, so `DiTBlock` gives `dit_block`.
fn snake_case(class: &str) -> String {
    let letters: Vec<char> = class.trim_matches('_').chars().collect();
    let mut name = String::new();
    let mut word_length = 0;
    for (position, &letter) in letters.iter().enumerate() {
        let follows_capital = position > 0 && letters[position - 1].is_uppercase();
        let precedes_small = letters.get(position + 1).is_some_and(|c| c.is_lowercase());
        let starts_word = letter.is_uppercase() && (!follows_capital || precedes_small);
        let follows_digit = position > 0 && letters[position - 1].is_numeric();
        if starts_word && (word_length > 2 || follows_digit) {
            name.push('_');
            word_length = 0;
        }
        name.extend(letter.to_lowercase());
        word_length += 1;
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn acronyms_stay_whole() {
        assert_eq!(
            ["Qwen2RMSNorm", "DiTBlock", "ConvNeXtBlock", "T5LayerNorm"].map(snake_case),
            [
                "qwen2_rms_norm",
                "dit_block",
                "conv_next_block",
                "t5_layer_norm"
            ]
        );
    }
}
