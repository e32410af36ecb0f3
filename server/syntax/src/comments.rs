//! Keeps long runs of comments, such as code that was commented out, from slowing the parser.
//!
//! At each comment the grammar's scanner looks past all the comments that follow, so a run of 2,000
//! lines takes two seconds. The parser is therefore shown the tail of a long run as one comment.

use std::borrow::Cow;

use crate::text::TextRange;

/// How many comments of a run the parser sees one by one.
const MAX_RUN: usize = 16;

/// The text to give the parser. Line ends inside a long run become spaces, so offsets do not
/// change.
pub(crate) fn joined(text: &str) -> Cow<'_, [u8]> {
    let mut joined = Cow::Borrowed(text.as_bytes());
    let mut line_start = 0;
    let mut run_length = 0;
    let mut last_end = 0;
    for line in text.split_inclusive('\n') {
        let content = line.trim_ascii();
        // A line that looks like a comment may lie in a string. Joining such a line to the next
        // changes no syntax, unless the line end is escaped.
        if content.starts_with('#') && !content.ends_with('\\') {
            run_length += 1;
            if run_length > MAX_RUN {
                joined.to_mut()[last_end..line_start].fill(b' ');
            }
            last_end = line_start + line.trim_ascii_end().len();
        } else if !content.is_empty() {
            run_length = 0;
        }
        line_start += line.len();
    }
    joined
}

/// Splits what the parser saw as one comment into the comments of the real text.
pub(crate) fn separated(text: &str, comment: TextRange) -> impl Iterator<Item = TextRange> {
    let mut line_end = comment.start;
    text[comment].split_inclusive('\n').filter_map(move |line| {
        line_end += line.len();
        let start = line_end - line.trim_start().len();
        (start < line_end).then(|| TextRange::new(start, start + line.trim().len()))
    })
}

#[cfg(test)]
mod tests {
    use crate::{Module, TextRange};

    #[test]
    fn each_comment_of_a_long_run_is_its_own() {
        let comments: Vec<_> = (0..50).map(|number| format!("# 模 {number}")).collect();
        let text = format!(
            "def f():\n    a = 1\n    {}\n    return a\n",
            comments.join(" \r\n\n    ")
        );
        let module = Module::parse(text.clone());
        let within = |range| {
            module
                .comments(range)
                .into_iter()
                .map(|found| &module.text()[found])
                .collect::<Vec<_>>()
        };
        assert_eq!(within(TextRange::new(0, text.len())), comments);
        let start = text.find("模 40").unwrap();
        assert_eq!(within(TextRange::new(start, start + 3)), ["# 模 40"]);
        assert_eq!(module.syntax_error(), None);
    }

    #[test]
    fn a_run_may_begin_or_end_in_a_string() {
        let run = "# a\n".repeat(50);
        let module = Module::parse(format!("s = '''\n{run}# '''\n{run}def f(): pass\n"));
        assert_eq!(
            module
                .comments(TextRange::new(0, module.text().len()))
                .len(),
            50
        );
        assert_eq!(
            (module.syntax_error(), module.functions().count()),
            (None, 2)
        );
    }
}
