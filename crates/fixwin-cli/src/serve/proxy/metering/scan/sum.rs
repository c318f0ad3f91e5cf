//! A meter's `response_json`: the sum of the last value of each path.

use super::json::{Found, JsonScanner, Sink};
use super::parse_amount;
use super::paths::Paths;

/// A stream's events wrap the object that a plain response has at its top: Anthropic's in
/// `message`, and those of OpenAI's Responses API in `response`.
const WRAPPERS: [&str; 2] = ["message", "response"];

pub struct Sum {
    values: Vec<Option<u64>>,
    is_money: bool,
}

impl Sum {
    pub fn scanner(paths: &[Vec<String>], is_money: bool) -> JsonScanner<Self> {
        let mut tree = Paths::default();
        // A field belongs to one path only, and the wrapped forms come last. So a policy that lists
        // both `usage.x` and `message.usage.x` still counts that figure once.
        for wrapper in [None].into_iter().chain(WRAPPERS.map(Some)) {
            for (position, path) in paths.iter().enumerate() {
                tree.add(wrapper.into_iter().chain(path.iter().map(String::as_str)), position);
            }
        }
        JsonScanner::new(tree.into(), Self { values: vec![None; paths.len()], is_money })
    }

    /// `None` if no path had a value.
    pub fn amount(&self) -> Option<u64> {
        self.values.iter().flatten().copied().reduce(u64::saturating_add)
    }
}

impl Sink for Sum {
    /// The position of a path.
    type Tag = usize;

    fn note(&mut self, position: usize, found: Found<'_>) {
        if let Found::Literal(text) = found {
            self.values[position] = parse_amount(text, self.is_money).or(self.values[position]);
        }
    }
}
