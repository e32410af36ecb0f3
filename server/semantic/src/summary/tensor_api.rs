//! The names under which source code asks for a cast to whole numbers.

/// Whether `path` names a dtype that holds no fractions, so that a cast to it rounds.
pub fn is_whole_dtype(path: &str) -> bool {
    let name = path.rsplit('.').next().unwrap_or(path);
    matches!(
        name,
        "bool" | "long" | "short" | "BoolTensor" | "ByteTensor" | "IntTensor" | "LongTensor"
    ) || name
        .trim_start_matches('u')
        .strip_prefix("int")
        .is_some_and(|bits| bits.chars().all(|digit| digit.is_ascii_digit()))
}
