//! Answers recursive questions once for each key, however deep the recursion goes.

use std::cell::RefCell;
use std::hash::Hash;

use foldhash::HashMap;

/// The answers to one question, whose rule asks the same question about other keys.
///
/// The rule is written as plain recursion through [`Memo::get`], but the call stack does not grow.
/// An inner call for a key without an answer notes the key and returns `T::default()`. The
/// outermost call then answers the noted keys, and runs the rule again.
///
/// A key that depends on itself sees the default, which must therefore mean "nothing is known".
/// A rule may use another memo, as long as that memo's rule does not use this one.
#[derive(Clone, Debug)]
pub struct Memo<K, T> {
    /// `None` marks a key whose answer is being worked out.
    answers: RefCell<HashMap<K, Option<T>>>,
    /// The keys that the running rule has asked for and that have no answer yet.
    missing: RefCell<Option<Vec<K>>>,
}

impl<K, T> Default for Memo<K, T> {
    fn default() -> Self {
        Self {
            answers: RefCell::default(),
            missing: RefCell::default(),
        }
    }
}

impl<K: Copy + Eq + Hash, T: Clone + Default> Memo<K, T> {
    /// The answer for `key`. Every call on one memo must pass the same `rule`.
    pub fn get(&self, key: K, rule: impl Fn(K) -> T) -> T {
        if let Some(answer) = self.answers.borrow().get(&key) {
            return answer.clone().unwrap_or_default();
        }
        if let Some(missing) = self.missing.borrow_mut().as_mut() {
            missing.push(key);
            return T::default();
        }
        let mut pending = vec![key];
        while let Some(&next) = pending.last() {
            if self
                .answers
                .borrow_mut()
                .entry(next)
                .or_insert(None)
                .is_some()
            {
                pending.pop();
                continue;
            }
            self.missing.replace(Some(Vec::new()));
            let answer = rule(next);
            let missing = self.missing.take().unwrap_or_default();
            if missing.is_empty() {
                self.answers.borrow_mut().insert(next, Some(answer));
            }
            pending.extend(missing);
        }
        self.get(key, rule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_recursion_does_not_overflow_the_stack() {
        fn depth(memo: &Memo<u32, u32>, key: u32) -> u32 {
            memo.get(key, |key| {
                key.checked_sub(1).map_or(0, |below| depth(memo, below) + 1)
            })
        }
        assert_eq!(depth(&Memo::default(), 200_000), 200_000);
    }

    #[test]
    fn a_cycle_gives_the_default() {
        fn alias(memo: &Memo<bool, Option<u32>>, key: bool) -> Option<u32> {
            memo.get(key, |key| alias(memo, !key))
        }
        assert_eq!(alias(&Memo::default(), true), None);
    }
}
