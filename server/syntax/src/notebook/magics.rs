//! Turns a notebook's text into Python of the same length, so that every offset holds in both.
//!
//! | In the notebook | For the parser |
//! |---|---|
//! | a cell's marker, `%magic`, `!command`, `name?` | a call of an unknown function |
//! | `%run` and other magics that define names | a call of `exec` |
//! | `%time statement` | the statement |
//! | `%%time` and its body | the body |
//! | `%%bash` and its body; a cell with a syntax error | blanks |

use super::Cell;
use crate::text::TextRange;

/// The cell magics that run their body as a plain cell would.
const PLAIN_CELL_MAGICS: &str = "capture debug memit prun snakeviz time";
/// The cell magics whose body is no code of the notebook's.
const FOREIGN_CELL_MAGICS: &str = "! HTML R SVG bash bigquery cmd cython file html javascript js \
    latex markdown perl pypy python python2 python3 ruby script sh shell sql svg sx system writefile";
/// The line magics that run a statement.
const RUNNING_MAGICS: &str = "debug memit prun snakeviz time timeit";
/// The options of [`RUNNING_MAGICS`] that take a value.
const OPTIONS_WITH_VALUES: &str = "-D -T -b -l -n -p -r -s -v";
/// The line magics that may bind any name.
const BINDING_MAGICS: &str = "aimport pylab rerun run store";
/// The line magics that people write without `%`, which works in a cell of one line.
const AUTOMAGICS: &str =
    "cat cd conda cp env load_ext ls matplotlib mkdir mv pip rm run time timeit";

pub(crate) struct Masked {
    pub(crate) text: String,
    /// The code that does not run as plain Python in the notebook's namespace, in order.
    pub(crate) magics: Vec<TextRange>,
    /// The offset of the first syntax error of each cell that has one.
    pub(crate) errors: Vec<usize>,
}

/// `first_error` gives the offset of the first syntax error in a piece of Python.
pub(crate) fn mask(
    text: &str,
    cells: &[Cell],
    mut first_error: impl FnMut(&str) -> Option<usize>,
) -> Masked {
    let mut masked = Masked {
        text: String::with_capacity(text.len()),
        magics: Vec::new(),
        errors: Vec::new(),
    };
    for cell in cells {
        let marker = &text[cell.start..cell.source.start];
        let mut python = CellMask::new(marker, &text[cell.lines()]);
        // Each cell is parsed alone, so that an open bracket or string cannot swallow the next.
        // The statement after it shows up a backslash at its end.
        if let Some(offset) = first_error(&format!("{}if 1: pass\n", python.text)) {
            if python.is_known_as_python {
                let offset = (cell.start + offset).clamp(cell.source.start, cell.source.end);
                masked.errors.push(offset);
            }
            python.text = unknown_call(marker) + &blanks(&text[cell.lines()]);
        }
        let in_text =
            |range: &TextRange| TextRange::new(cell.start + range.start, cell.start + range.end);
        masked.magics.extend(python.magics.iter().map(in_text));
        masked.text += &python.text;
    }
    masked
}

/// One cell as Python. Offsets count from the cell's marker.
struct CellMask {
    text: String,
    magics: Vec<TextRange>,
    /// This is false under an unknown cell magic, whose body may be in any language.
    is_known_as_python: bool,
}

impl CellMask {
    fn new(marker: &str, source: &str) -> Self {
        let mut mask = Self {
            text: unknown_call(marker),
            magics: Vec::new(),
            is_known_as_python: true,
        };
        let mut is_plain = true;
        let mut body = source;
        while let Some(header) = body.trim_start().strip_prefix("%%") {
            let (name, _) = first_word(header);
            let mut rest = header.split_once('\n').map_or("", |(_, rest)| rest);
            if is_among(name, FOREIGN_CELL_MAGICS) {
                rest = "";
            }
            is_plain &= is_among(name, PLAIN_CELL_MAGICS);
            mask.is_known_as_python &= is_plain || name == "timeit";
            mask.push_magic(&blanks(&body[..body.len() - rest.len()]));
            body = rest;
        }

        // IPython takes away the indentation that a whole cell has.
        let is_code = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
        let first_line = body.lines().find(is_code).unwrap_or_default();
        if first_line.starts_with([' ', '\t']) {
            mask.text
                .replace_range(..marker.len(), &padded("if 1:", marker));
            is_plain = false;
        }
        mask.push_body(body);
        if !is_plain {
            mask.magics = vec![TextRange::new(marker.len(), mask.text.len())];
        }
        mask
    }

    fn push_body(&mut self, body: &str) {
        if is_automagic(body) {
            let line = body.trim_end();
            self.push_magic(&line_magic(line, line.len() - line.trim_start().len()));
            self.text += &body[line.len()..];
            return;
        }
        let mut rest = body;
        while !rest.is_empty() {
            let line = continued_line(rest);
            let length = if let Some(start) = start_of_magic(line) {
                self.push_magic(&line_magic(line, start));
                line.len()
            } else {
                let length = statement_length(rest);
                self.text += &rest[..length];
                length
            };
            rest = &rest[length..];
        }
    }

    fn push_magic(&mut self, python: &str) {
        let start = self.text.len();
        self.text += python;
        self.magics.push(TextRange::new(start, self.text.len()));
    }
}

fn is_automagic(body: &str) -> bool {
    let (name, rest) = first_word(body.trim());
    is_among(name, AUTOMAGICS)
        && !rest.contains('\n')
        && rest.starts_with(|c: char| c.is_alphanumeric() || "-./~_".contains(c))
}

/// Where IPython's own syntax starts in the first line of a statement: after the indentation, or
/// after `name =`.
fn start_of_magic(line: &str) -> Option<usize> {
    let is_bare = |code: &str| !code.contains(['#', '"', '\'']);
    let code = line.trim_start();
    if code.starts_with(['%', '!', '?']) || is_bare(code) && code.trim_end().ends_with('?') {
        return Some(line.len() - code.len());
    }
    let (target, value) = line.split_once('=')?;
    let value = value.trim_start();
    (is_bare(target) && value.starts_with(['%', '!'])).then_some(line.len() - value.len())
}

/// The Python for a line that has a magic from `start` on.
fn line_magic(line: &str, start: usize) -> String {
    let (before, magic) = line.split_at(start);
    let is_shell = magic.starts_with('!');
    let (name, arguments) = first_word(magic.trim_start_matches('%'));
    let statement = without_options(arguments);
    let runs_python = !statement.is_empty() && start_of_magic(statement).is_none();
    if is_among(name, RUNNING_MAGICS) && runs_python {
        let prefix = &magic[..magic.len() - statement.len()];
        return if before.trim().is_empty() {
            // A line end in the place of the magic lets the statement start at its indentation.
            " ".repeat(prefix.len() - 1) + "\n" + before + statement
        } else {
            before.to_owned() + &padded("0 or ", prefix) + statement
        };
    }
    if !is_shell && is_among(name, BINDING_MAGICS) && magic.len() >= "exec()".len() {
        return before.to_owned() + &call("exec", magic.len());
    }
    before.to_owned() + &unknown_call(magic)
}

fn without_options(arguments: &str) -> &str {
    let mut rest = arguments;
    while rest.starts_with('-') {
        let (option, after) = first_word(rest);
        rest = if is_among(option, OPTIONS_WITH_VALUES) {
            first_word(after).1
        } else {
            after
        };
    }
    rest
}

/// The first line of `text` with those that backslashes join to it, without the last line end.
fn continued_line(text: &str) -> &str {
    let mut ends = text.match_indices('\n').map(|(offset, _)| offset);
    let end = ends.find(|&offset| !text[..offset].ends_with('\\'));
    &text[..end.unwrap_or(text.trim_end_matches('\n').len())]
}

/// The length of the Python up to the first line end outside brackets and strings, with that end.
fn statement_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let mut n_open_brackets = 0_usize;
    let mut offset = 0;
    while let Some(&byte) = bytes.get(offset) {
        offset += match byte {
            b'\n' if n_open_brackets == 0 => return offset + 1,
            b'\\' => 2,
            b'#' => memchr::memchr(b'\n', &bytes[offset..]).unwrap_or(bytes.len()),
            b'"' | b'\'' => string_length(&bytes[offset..]),
            b'(' | b'[' | b'{' => {
                n_open_brackets += 1;
                1
            }
            b')' | b']' | b'}' => {
                n_open_brackets = n_open_brackets.saturating_sub(1);
                1
            }
            _ => 1,
        };
    }
    text.len()
}

/// The length of the string literal that `bytes` start with.
fn string_length(bytes: &[u8]) -> usize {
    let is_triple = bytes.starts_with(&[bytes[0]; 3]);
    let quote = &bytes[..if is_triple { 3 } else { 1 }];
    let mut offset = quote.len();
    while offset < bytes.len() && !bytes[offset..].starts_with(quote) {
        offset += if bytes[offset] == b'\\' { 2 } else { 1 };
    }
    offset + quote.len()
}

/// A call in the place of `original`, which keeps its last line end. The callee ends between two
/// characters of the original, so that every node's range can slice the real text.
fn unknown_call(original: &str) -> String {
    let code = original.trim_end_matches('\n');
    let mut name_lengths = (1..=4).rev();
    let fits = |&length: &usize| length + 2 <= code.len() && code.is_char_boundary(length);
    let python = match name_lengths.find(fits) {
        Some(length) => call(&"_".repeat(length), code.len()),
        None => "_".repeat(code.len()),
    };
    python + &original[code.len()..]
}

fn call(callee: &str, length: usize) -> String {
    format!("{callee}({})", " ".repeat(length - callee.len() - 2))
}

/// `python` in the place of the start of `original`, and blanks for the rest.
fn padded(python: &str, original: &str) -> String {
    python.to_owned() + &blanks(original)[python.len()..]
}

fn blanks(original: &str) -> String {
    let blank = |byte| if byte == b'\n' { '\n' } else { ' ' };
    original.bytes().map(blank).collect()
}

/// Splits `text` after its first word, and drops the spaces there.
fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
    (word, rest.trim_start_matches([' ', '\t']))
}

fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

#[cfg(test)]
mod tests {
    use crate::ast::Stmt;
    use crate::{FunctionId, Meaning, Module, TextRange, notebook_text};

    fn notebook(sources: &[&str]) -> Module {
        Module::parse(notebook_text((1..).zip(sources)))
    }

    fn binds(source: &str, name: &str) -> bool {
        notebook(&[source]).meaning(FunctionId::MODULE, name) != Meaning::Builtin
    }

    #[test]
    fn ipythons_syntax_is_no_error() {
        let sources = [
            "%matplotlib inline\n!pip install \\\n  'torch\n%a\n!模\n模型?\n??f",
            "if a:\n    !ls\nelse:\n\t%time b = f()",
            "files = !ls 'a\nbest = %timeit -o -n 3 f(模)",
            "%timeit -n10 -r 2 for i in range(3): f(i)\n%time\n%time !ls",
            "\n%%capture out\n%%time\nawait f()",
            "%%bash\nif [ -f 'a ]; then",
            "%%unknown\nSELECT * FROM 'a",
            "  # note\n  a = 1\n  !ls",
            "pip install torch",
            "time f()",
            "",
        ];
        for source in sources {
            let module = notebook(&[source, "def f(): pass"]);
            assert_eq!(module.cell_errors(), [0; 0], "{source}");
            assert_eq!(module.syntax_error(), None, "{source}");
            assert_eq!(module.functions().count(), 2, "{source}");
            let whole = TextRange::new(0, module.text().len());
            assert!(module.names(whole).any(|name| name == "f"), "{source}");
            for statement in Stmt::walk(&module.function(FunctionId::MODULE).body) {
                assert!(module.text().is_char_boundary(statement.range.end));
            }
        }
    }

    #[test]
    fn python_that_looks_like_a_magic_is_python() {
        let sources = [
            "a = (b\n  % c\n  != d)",
            "a = b \\\n  % c",
            "a = '''\n%run b\n!c?\n'''",
            "a = 1  # why?",
            "a = b != c\nd = '=%s'",
            "a = 1\ntime = a",
        ];
        for source in sources {
            let module = notebook(&[source]);
            assert!(binds(source, "a"), "{source}");
            assert!(!module.overlaps_magic(module.cells()[0].source), "{source}");
        }
    }

    #[test]
    fn what_a_magic_runs_binds_names() {
        for source in ["%time a = f()", "a = !ls", "%%time\na = 1", "%%new\na = 1"] {
            assert!(binds(source, "a"), "{source}");
        }
        for source in ["%%writefile b.py\na = 1", "%env a = 1", "!a = 1"] {
            assert!(!binds(source, "a"), "{source}");
        }
    }

    #[test]
    fn only_a_plain_cell_is_certain_to_import() {
        let is_certain = |source| notebook(&[source]).imports()[0].is_top_level;
        assert!(is_certain("%%time\nimport a"));
        assert!(!is_certain("%%timeit\nimport a"));
        assert!(!is_certain("%timeit import a"));
    }

    #[test]
    fn a_broken_cell_leaves_the_others_whole() {
        for broken in [
            "a = '''",
            "f(",
            "@wrap",
            "else: pass",
            "for a in b:",
            "a \\",
        ] {
            let module = notebook(&["if a: pass", broken, "def f(): pass", broken]);
            let cells = module.cell_errors().iter();
            let cells: Vec<_> = cells.map(|&at| module.shown_line(at).cell).collect();
            assert_eq!(cells, [Some(2), Some(4)], "{broken}");
            assert_eq!(module.syntax_error(), None, "{broken}");
            assert_eq!(module.functions().count(), 2, "{broken}");
        }
    }
}
