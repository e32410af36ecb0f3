//! A forgiving cursor over JSON bytes. It never recurses and never allocates.
//!
//! Profilers write names without escaping them, so a quote ends a string only where JSON's
//! punctuation follows. On valid JSON that makes no difference.

use memchr::memchr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The bytes ran out, and further bytes may complete the value.
    Incomplete,
    Malformed,
}

pub(super) type Scan<T> = Result<T, Stop>;

pub(super) struct Scanner<'a> {
    bytes: &'a [u8],
    pub(super) position: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// Skips white space, and returns the next byte without consuming it.
    #[inline]
    pub(super) fn peek(&mut self) -> Scan<u8> {
        let (position, byte) = self.token_from(self.position)?;
        self.position = position;
        Ok(byte)
    }

    /// Consumes the next byte if it is `expected`, and says whether it was.
    #[inline]
    pub(super) fn eat(&mut self, expected: u8) -> Scan<bool> {
        let found = self.peek()? == expected;
        self.position += usize::from(found);
        Ok(found)
    }

    /// Consumes an object's next key and its colon. At the closing brace, consumes the brace and
    /// returns `None`.
    #[inline]
    pub(super) fn key(&mut self) -> Scan<Option<&'a [u8]>> {
        self.eat(b',')?;
        if self.eat(b'}')? {
            return Ok(None);
        }
        if !self.eat(b'"')? {
            return Err(Stop::Malformed);
        }
        let start = self.position;
        let end = self.unescaped_quote(start)?;
        self.position = end + 1;
        if self.eat(b':')? {
            Ok(Some(&self.bytes[start..end]))
        } else {
            Err(Stop::Malformed)
        }
    }

    /// Consumes a member's value, and returns it as written, with its quotes or brackets.
    #[inline]
    pub(super) fn value(&mut self) -> Scan<&'a [u8]> {
        let first = self.peek()?;
        let start = self.position;
        self.position = match first {
            b'"' => self.member_string_end(start + 1)?,
            b'[' | b'{' => self.container_end(start)?,
            _ => {
                let ends = |&byte: &u8| byte <= b' ' || matches!(byte, b',' | b'}' | b']');
                let length = self.bytes[start..].iter().position(ends);
                start + length.ok_or(Stop::Incomplete)?
            }
        };
        if self.position == start {
            Err(Stop::Malformed)
        } else {
            Ok(&self.bytes[start..self.position])
        }
    }

    /// The offset and the value of the first byte from `position` on that is not white space.
    #[inline]
    fn token_from(&self, mut position: usize) -> Scan<(usize, u8)> {
        loop {
            match self.bytes.get(position) {
                Some(&byte) if byte > b' ' => return Ok((position, byte)),
                Some(_) => position += 1,
                None => return Err(Stop::Incomplete),
            }
        }
    }

    /// The offset of the next quote that no backslash escapes.
    #[inline]
    fn unescaped_quote(&self, mut from: usize) -> Scan<usize> {
        loop {
            let quote = from + memchr(b'"', &self.bytes[from..]).ok_or(Stop::Incomplete)?;
            let n_backslashes = self.bytes[from..quote]
                .iter()
                .rev()
                .take_while(|&&byte| byte == b'\\')
                .count();
            if n_backslashes % 2 == 0 {
                return Ok(quote);
            }
            from = quote + 1;
        }
    }

    /// The offset after the quote that closes a string value, which may hold unescaped quotes.
    #[inline]
    fn member_string_end(&self, mut from: usize) -> Scan<usize> {
        loop {
            from = self.unescaped_quote(from)? + 1;
            let closes = match self.token_from(from)? {
                (brace, b'}') => match self.token_from(brace + 1) {
                    Ok((_, next)) => b",]}{".contains(&next),
                    Err(_) => true,
                },
                (comma, b',') => self.member_follows(comma + 1)?,
                _ => false,
            };
            if closes {
                return Ok(from);
            }
        }
    }

    /// Whether a `"key":` or the end of the object comes next.
    #[inline]
    fn member_follows(&self, from: usize) -> Scan<bool> {
        Ok(match self.token_from(from)? {
            (quote, b'"') => self.token_from(self.unescaped_quote(quote + 1)? + 1)?.1 == b':',
            (_, next) => next == b'}',
        })
    }

    /// The offset after the bracket that closes the array or object which opens at `position`.
    fn container_end(&self, mut position: usize) -> Scan<usize> {
        let mut depth = 0_usize;
        loop {
            let byte = *self.bytes.get(position).ok_or(Stop::Incomplete)?;
            position += 1;
            match byte {
                b'[' | b'{' => depth += 1,
                b']' | b'}' if depth == 1 => return Ok(position),
                b']' | b'}' => depth -= 1,
                b'"' => loop {
                    position = self.unescaped_quote(position)? + 1;
                    if matches!(self.token_from(position)?.1, b',' | b':' | b']' | b'}') {
                        break;
                    }
                },
                _ => {}
            }
        }
    }
}

/// A string's contents, or any other value as it is.
#[inline]
pub(super) fn unquote(value: &[u8]) -> &[u8] {
    match value {
        [b'"', contents @ .., b'"'] => contents,
        other => other,
    }
}

/// Strips a trailing `.0`. A tool that rewrites a trace through floats turns the id `1` into `1.0`.
pub(super) fn whole_part(text: &[u8]) -> &[u8] {
    text.strip_suffix(b".0").unwrap_or(text)
}

pub(super) fn parse_unsigned(text: &[u8]) -> Option<u64> {
    let digit = |byte: &u8| byte.is_ascii_digit().then(|| u64::from(byte - b'0'));
    let (first, rest) = whole_part(text).split_first()?;
    rest.iter().try_fold(digit(first)?, |sum, byte| {
        sum.checked_mul(10)?.checked_add(digit(byte)?)
    })
}

/// Reads an integer. A value from 2^63 wraps around, which keeps high addresses distinct.
pub(super) fn parse_signed(text: &[u8]) -> Option<i64> {
    let number = match text.strip_prefix(b"-") {
        Some(digits) => (parse_unsigned(digits)? as i64).wrapping_neg(),
        None => parse_unsigned(text)? as i64,
    };
    (number != i64::MIN).then_some(number)
}

/// Resolves the JSON escapes in a name.
///
/// No real name holds a control character, so `\t` and `\n` are left alone. These sequences come
/// from a Windows path that the profiler did not escape.
pub(super) fn unescape(text: &str) -> String {
    let mut decoded = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        decoded.push_str(plain);
        let (character, length) = match escape.as_bytes().first() {
            Some(&byte @ (b'\\' | b'"' | b'/')) => (char::from(byte), 1),
            Some(b'u') => decode_unicode(escape).unwrap_or(('\\', 0)),
            _ => ('\\', 0),
        };
        decoded.push(character);
        rest = &escape[length..];
    }
    decoded + rest
}

/// Decodes `u6a21`, or a surrogate pair such as `ud83d\ude00`. Returns the character and the
/// escape's length in bytes.
fn decode_unicode(escape: &str) -> Option<(char, usize)> {
    let unit = |at: usize| u16::from_str_radix(escape.get(at..at + 4)?, 16).ok();
    let second = escape
        .get(5..7)
        .filter(|&prefix| prefix == "\\u")
        .and_then(|_| unit(7));
    let character = char::decode_utf16([unit(1)?].into_iter().chain(second))
        .next()?
        .ok()?;
    Some((character, character.len_utf16() * 6 - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> String {
        unescape(&crate::bytes::text(bytes))
    }

    fn members(object: &str) -> Scan<Vec<(String, String)>> {
        let mut scanner = Scanner::new(object.as_bytes());
        let mut found = Vec::new();
        scanner.eat(b'{')?;
        while let Some(key) = scanner.key()? {
            let value = unquote(scanner.value()?);
            found.push((decode(key), decode(value)));
        }
        Ok(found)
    }

    #[test]
    fn unescaped_quotes_stay_in_the_name() {
        let found = members(r#"{"name": "say "hi", "you" {"x"} now", "ts": 1}"#).unwrap();
        assert_eq!(found[0].1, r#"say "hi", "you" {"x"} now"#);
        assert_eq!(found[1], ("ts".into(), "1".into()));
    }

    #[test]
    fn brackets_in_strings_do_not_close_a_container() {
        assert_eq!(
            members(r#"{"a": [["]"], {"b": "}"}], "c": null}"#).unwrap()[1].0,
            "c"
        );
    }

    #[test]
    fn windows_paths_survive_with_or_without_escaping() {
        assert_eq!(
            unescape(r"src\train\utils\net.py"),
            r"src\train\utils\net.py"
        );
        assert_eq!(unescape(r"src\\train\\net.py"), r"src\train\net.py");
        assert_eq!(unescape(r"\u6a21\ud83d\ude00.py"), "模😀.py");
    }

    #[test]
    fn deep_nesting_takes_no_stack() {
        assert_eq!(
            members(&format!("{{\"a\": {}", "[".repeat(200_000))),
            Err(Stop::Incomplete)
        );
    }
}
