//! A rule's `soft` and `notify`.

use super::values::each;
use crate::policy::file::RuleEntry;
use crate::policy::number;
use crate::policy::rule::PolicyRule;
use crate::policy::yaml::Mistake;

const MAX_THRESHOLDS: usize = 10;
/// A soft limit can be passed many times over.
const MAX_PERCENT: u64 = 1000;

/// The rule must have all its other fields already.
pub fn apply(entry: &RuleEntry, mut rule: PolicyRule) -> Result<PolicyRule, Mistake> {
    let of_overrides = entry.overrides.iter().flatten().map(|it| &it.soft);
    let soft = of_overrides.chain([&entry.soft]).flatten().find(|soft| soft.value);
    if let Some(soft) = soft.filter(|_| rule.is_concurrent() || rule.rule.is_leased) {
        return Err(Mistake::new(
            soft,
            "soft",
            "a rule with `concurrent` or `lease` cannot count past its limit",
        ));
    }
    let Some(written) = &entry.notify else { return Ok(rule) };
    rule.notify = each(written, "notify", percent)?;
    rule.notify.sort_unstable();
    rule.notify.dedup();
    if rule.notify.len() > MAX_THRESHOLDS {
        return Err(Mistake::new(
            written,
            "notify",
            format!("give at most {MAX_THRESHOLDS} shares"),
        ));
    }
    rule.require_plain_windows().map_err(|cause| Mistake::new(written, "notify", cause))?;
    Ok(rule)
}

fn percent(text: &str) -> Result<u16, String> {
    let share = text.strip_suffix('%').and_then(|it| number::whole(it, 1..=MAX_PERCENT).ok());
    let advice =
        || format!("{text:?} is not a share of the limit from 1% to {MAX_PERCENT}%, such as 80%");
    share.map(|share| share as u16).ok_or_else(advice)
}
