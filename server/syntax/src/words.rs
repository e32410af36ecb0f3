//! Sets of names, written as one string.

/// Whether `word` is among the `words`, which spaces separate.
#[inline]
pub fn lists(words: &str, word: &str) -> bool {
    let words = words.as_bytes();
    let word = word.as_bytes();
    let stands_at = |at: usize| {
        (at == 0 || words[at - 1] == b' ')
            && words.get(at + word.len()).is_none_or(|&next| next == b' ')
            && words[at..].starts_with(word)
    };
    !word.contains(&b' ')
        && word
            .first()
            .is_some_and(|&first| memchr::memchr_iter(first, words).any(stands_at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_are_listed() {
        let listed =
            ["t", "to", "topk", "op", "top", "k", "", "t to"].map(|word| lists("t to topk", word));
        assert_eq!(
            listed,
            [true, true, true, false, false, false, false, false]
        );
    }
}
