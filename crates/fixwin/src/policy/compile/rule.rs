//! The fields of one rule.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::values::{each, one_of, read, whole};
use super::{Compiler, ON_STORE_ERROR, billing, concurrent, keep, lease, remedies};
use crate::policy::condition::Effect;
use crate::policy::file::{OverrideEntry, RuleEntry};
use crate::policy::first_match::FirstMatch;
use crate::policy::rule::{Override, PolicyRule};
use crate::policy::wait::parse_wait;
use crate::policy::yaml::Mistake;
use crate::policy::{Attribute, number};
use crate::rule::Unit;
use crate::{Limit, Rule, Window};

const MAX_NAME_BYTES: usize = 64;

impl Compiler {
    pub(super) fn rule(&mut self, entry: &RuleEntry) -> Result<PolicyRule, Mistake> {
        let name = read(&entry.name, "name", |name| self.unique_name(name))?;
        let id = entry.id.as_ref().unwrap_or(&entry.name);
        let id = read(id, if entry.id.is_some() { "id" } else { "name" }, |id| self.unique_id(id))?;
        let meter = entry.meter.as_ref().map(|name| self.meter_of_rule(name)).transpose()?;
        let currency = meter.as_ref().and_then(|meter| meter.currency.clone());
        let limit = limit(entry, currency.as_deref())?;
        let own_amount = limit.amount();
        let mut rule = PolicyRule::new(Rule::new(&*id, limit).shadow(entry.shadow == Some(true)));

        if let Some(names) = &entry.per {
            for attribute in each(names, "per", str::parse::<Attribute>)? {
                rule.per.push(self.index_of(&attribute, names, "per")?);
                rule.key_parts.push(self.policy.key_part(&attribute));
                rule.caseless
                    .extend(self.policy.ignores_case(&attribute).then(|| attribute.to_string()));
            }
        }
        if let Some(missing) = &entry.missing {
            if rule.per.is_empty() {
                let cause = "the rule has no `per`, so nothing can be missing";
                return Err(Mistake::new(missing, "missing", cause));
            }
            rule.missing = missing.value;
        }
        if let Some(when) = &entry.when {
            rule.when = Some(self.condition(when, "when", Effect::Tightens)?);
        }
        if let Some(unless) = &entry.unless {
            rule.unless = Some(self.condition(unless, "unless", Effect::Loosens)?);
        }
        rule.is_soft = entry.soft.as_ref().is_some_and(|soft| soft.value);
        if let Some(overrides) = &entry.overrides {
            rule.overrides = self.overrides(overrides, &rule, currency.as_deref())?;
        }
        if let Some(cost) = &entry.cost {
            rule.cost = whole(cost, "cost", 1..=Limit::MAX_AMOUNT)?;
            if own_amount > 0 && rule.cost > own_amount && !rule.is_soft {
                let cause =
                    format!("the cost of rule {name} is above its limit, so no request can pass");
                self.warnings.push(Mistake::new(cost, "cost", cause));
            }
        }
        if let Some(statuses) = &entry.free_statuses {
            rule.free_statuses = each(statuses, "free_statuses", status_range)?;
        }
        if let Some((name, meter)) = entry.meter.as_ref().zip(meter) {
            if entry.newcomers.is_some() && meter.estimate == 0 {
                let cause = "`newcomers` counts a key when it is first charged, so the meter needs \
                             an estimate of at least 1";
                return Err(Mistake::new(name, "meter", cause));
            }
            if own_amount > 0
                && meter.llm().is_none()
                && meter.estimate.saturating_mul(rule.cost) > own_amount
            {
                let cause = "its estimate is above the rule's limit, so a request that names no \
                             amount can never pass";
                self.warnings.push(Mistake::new(name, "meter", cause));
            }
            (rule.meter, rule.rule.unit) = (Some(meter), Unit::Amounts);
        }
        if let Some(wait) = &entry.wait {
            rule.wait = read(wait, "wait", parse_wait)?;
        }
        if let Some(steps) = &entry.ban {
            if rule.per.is_empty() {
                let cause = "the rule has no `per`, so one client would get everybody banned";
                return Err(Mistake::new(steps, "ban", cause));
            }
            rule.ban = each(steps, "ban", number::duration)?;
        }
        if let Some(choice) = &entry.on_store_error {
            let choice = read(choice, "on_store_error", one_of(ON_STORE_ERROR))?;
            rule.rule = rule.rule.on_store_error(choice);
        }
        if let Some(refusal) = &entry.refusal {
            rule.refusal = Some(self.refusal(refusal)?.into());
        }
        let rule = keep::apply(entry, lease::apply(entry, remedies::apply(entry, rule)?)?)?;
        let mut rule = billing::apply(entry, concurrent::apply(entry, rule)?)?;
        if !rule.ban.is_empty() && !rule.free_statuses.is_empty() {
            rule.failures = Some(rule.rule.companion("failures", rule.rule.limit().clone()));
        }
        (rule.rule, rule.id) = (rule.rule.renamed(&name), Some(id));
        Ok(rule)
    }

    fn unique_id(&self, id: &str) -> Result<String, String> {
        match self.policy.rule_by_id(valid_name(id)?) {
            Some(other) => Err(format!("rule {} already has the id {id}", other.name())),
            None => Ok(id.to_owned()),
        }
    }

    /// One that no rule has as its name or its id.
    pub(super) fn unused_name(&self, name: &str) -> Result<String, String> {
        match self.policy.rule(valid_name(name)?).or(self.policy.rule_by_id(name)) {
            Some(rule) => Err(format!("rule {} still has this as its name or id", rule.name())),
            None => Ok(name.to_owned()),
        }
    }

    fn unique_name(&self, name: &str) -> Result<String, String> {
        match self.policy.rule(valid_name(name)?) {
            Some(_) => Err(format!("another rule is already named {name}")),
            None => Ok(name.to_owned()),
        }
    }

    fn overrides(
        &mut self,
        entries: &[OverrideEntry],
        rule: &PolicyRule,
        currency: Option<&str>,
    ) -> Result<FirstMatch<Override>, Mistake> {
        let mut overrides = FirstMatch::default();
        let mut lines_by_condition = HashMap::new();
        for entry in entries {
            let own_amount = rule.rule.limit().amount();
            let limit = match (&entry.limit, &entry.soft) {
                (Some(limit), _) => read(limit, "limit", |it| number::amount(it, currency))?,
                (None, Some(_)) => own_amount,
                (None, None) => {
                    let cause = "this is missing; an override has `limit`, `soft` or both";
                    return Err(Mistake::on_line(
                        entry.when.referenced.line() as usize,
                        format!("limit: {cause}"),
                    ));
                }
            };
            let is_soft = entry.soft.as_ref().map_or(rule.is_soft, |soft| soft.value);
            let effect = if (is_soft, limit) < (rule.is_soft, own_amount) {
                Effect::Tightens
            } else {
                Effect::Loosens
            };
            let when = self.condition(&entry.when, "when", effect)?;

            // With `when: *alias`, this is the override's own line and not the anchor's.
            let line = entry.when.referenced.line() as usize;
            if let Some(earlier) = lines_by_condition.insert(when.identity(), line) {
                let message = format!(
                    "overrides: the override on line {earlier} has the same condition, and the \
                     first match sets the limit"
                );
                self.warnings.push(Mistake::on_line(line, message));
            }
            overrides.push(Override { when, limit, is_soft });
        }
        Ok(overrides)
    }
}

fn valid_name(name: &str) -> Result<&str, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/".contains(&byte);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
        return Err(format!(
            "a name goes in headers, so it has 1 to {MAX_NAME_BYTES} of A-Z a-z 0-9 _ - . : /"
        ));
    }
    Ok(name)
}

/// One status such as `304`, or a class such as `5xx`.
fn status_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    if let [digit @ b'1'..=b'5', b'x' | b'X', b'x' | b'X'] = text.as_bytes() {
        let first = 100 * u16::from(digit - b'0');
        return Ok(first..=first + 99);
    }
    let status = number::whole(text, 100..=599)
        .map_err(|cause| format!("{cause}, nor a class such as 5xx"))? as u16;
    Ok(status..=status)
}

fn limit(entry: &RuleEntry, currency: Option<&str>) -> Result<Limit, Mistake> {
    let (limit, window) = match (&entry.concurrent, &entry.limit, &entry.window) {
        (Some(cap), ..) => return concurrent::limit(entry, cap),
        (None, Some(limit), Some(window)) => (limit, window),
        (None, limit, _) => {
            let field = if limit.is_none() { "limit" } else { "window" };
            let cause = "this is missing; a rule has `limit` and `window`, or `concurrent`";
            return Err(Mistake::new(&entry.name, field, cause));
        }
    };
    let amount = read(limit, "limit", |it| number::amount(it, currency))?;
    let mut window = read(window, "window", str::parse::<Window>)?;
    if let Some(zone) = &entry.timezone {
        window = read(zone, "timezone", |zone| window.in_timezone(zone))?;
    }
    if let Some(day) = &entry.starts_on {
        window = read(day, "starts_on", |day| window.starting_on(day.parse()?))?;
    }
    Limit::new(amount, window).map_err(|cause| Mistake::new(limit, "limit", cause))
}
