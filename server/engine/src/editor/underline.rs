//! Chooses the part of a finding to underline.

use hotfuse_syntax::TextRange;

/// A finding on one line is underlined whole if it has at most this many characters.
const MAX_WHOLE: usize = 40;
/// A longer finding is underlined for at most this many characters, or to the end of its first name.
const MAX_START: usize = 24;

/// The start of `range` in `text`. A squiggle under a whole chain would bury the shading, which
/// shows where in the chain the time goes.
pub(super) fn underlined(text: &str, range: TextRange) -> TextRange {
    let code = &text[range];
    let first_line = code.lines().next().unwrap_or_default();
    if first_line.len() == code.len() && code.chars().count() <= MAX_WHOLE {
        return range;
    }
    let first_line = first_line.split('#').next().unwrap_or_default();
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    let mut end = None;
    for (n_before, (offset, character)) in first_line.char_indices().enumerate() {
        let after = offset + character.len_utf8();
        if n_before >= MAX_START && end.is_some() {
            break;
        }
        if is_in_name(character) && !first_line[after..].starts_with(is_in_name) {
            end = Some(after);
        }
    }
    TextRange::new(range.start, range.start + end.unwrap_or(first_line.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_finding_is_underlined_only_at_its_start() {
        let long_name = "a_name_of_more_than_twenty_four_letters";
        let cases = [
            ("x * torch.sigmoid(x)", "x * torch.sigmoid(x)"),
            ("x.float()\r\n    y = x.pow(2)", "x.float"),
            (
                "self.act_fn(self.gate_proj(x)) * self.up_proj(x)",
                "self.act_fn(self",
            ),
            ("x.float()  # a note\n    y = x.pow(2)", "x.float"),
            ("模型.pow(\n    2)", "模型.pow"),
            ("(\n    x)", "("),
            (&format!("{long_name}.pow(2)"), long_name),
        ];
        for (code, expected) in cases {
            let text = format!("y = {code}\n");
            let range = underlined(&text, TextRange::new(4, 4 + code.len()));
            assert_eq!(&text.as_str()[range], expected);
        }
    }
}
