//! Which passes run, and why.

use crate::passes::{Pass, Rewrite, Targets};

#[derive(Clone, Default)]
pub struct Choice {
    pub is_for_ascend: bool,
    pub level: u8,
    pub select: Vec<&'static Pass>,
    pub ignore: Vec<&'static Pass>,
    /// What a knowledge base asks to be applied, and what only to be looked for.
    pub listed: Vec<&'static Pass>,
    pub evaluated: Vec<&'static Pass>,
}

pub struct Decision {
    pub runs: bool,
    pub reason: String,
}

impl Choice {
    pub const DEFAULT_LEVEL: u8 = 2;

    pub fn suits_target(&self, pass: &Pass) -> bool {
        pass.targets
            != if self.is_for_ascend {
                Targets::NotAscend
            } else {
                Targets::Ascend
            }
    }

    pub fn decide(&self, pass: &'static Pass, opset: i64) -> Decision {
        let yes = |reason| Decision { runs: true, reason };
        let no = |reason| Decision {
            runs: false,
            reason,
        };
        let is_named = |name: &str| {
            self.select
                .iter()
                .chain(&self.listed)
                .any(|other| other.name == name && !self.ignore.contains(other))
        };
        match pass.level {
            _ if matches!(pass.rewrite, Rewrite::Missing) => no("not implemented".to_owned()),
            _ if self.ignore.contains(&pass) => no("named in --ignore".to_owned()),
            _ if opset < pass.min_opset => no(format!(
                "needs opset {}, and the model has {opset}",
                pass.min_opset
            )),
            _ if pass.undoes.is_some_and(is_named) => {
                no(format!("would undo {}", pass.undoes.unwrap_or_default()))
            }
            _ if self.select.contains(&pass) => yes("named in --select".to_owned()),
            _ if self.evaluated.contains(&pass) && !self.listed.contains(&pass) => {
                no("the knowledge base only evaluates it".to_owned())
            }
            _ if pass.is_lossy => no("lossy: runs only when named in --select".to_owned()),
            _ if self.listed.contains(&pass) => yes("listed in the knowledge base".to_owned()),
            _ if !self.suits_target(pass) => no("for another target".to_owned()),
            Some(level) if level <= self.level => yes(format!("level {level} is reached")),
            Some(level) => no(format!("needs level {level}")),
            None => no("runs only when named".to_owned()),
        }
    }
}
