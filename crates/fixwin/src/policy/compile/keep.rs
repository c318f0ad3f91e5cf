//! A rule's `keep`.

use super::values::read;
use crate::policy::file::RuleEntry;

use crate::policy::number::{self, grouped};
use crate::policy::rule::PolicyRule;
use crate::policy::yaml::Mistake;
use crate::rule::Shape;

const MAX_WINDOWS: u32 = 1000;

/// The rule must have its remedies already.
pub fn apply(entry: &RuleEntry, mut rule: PolicyRule) -> Result<PolicyRule, Mistake> {
    let Some(written) = &entry.keep else { return Ok(rule) };
    let keep = read(written, "keep", number::duration)?;
    let mistake = |cause: &str| Err(Mistake::new(written, "keep", cause.to_owned()));
    let window = rule.rule.limit().window();
    if keep > window.length() * MAX_WINDOWS {
        let most = grouped(MAX_WINDOWS.into());
        return mistake(&format!("that is more than {most} windows of {window}"));
    }
    if rule.rule.shape != Shape::Aligned {
        return mistake("under `sliding` or `stagger`, keys have no windows in common to keep");
    }
    rule.rule.keep = Some(keep);
    Ok(rule)
}
