//! Everything about one client: its counters, their limits, and what refuses it.

use std::collections::BTreeMap;

use fixwin::admin::{Change, Counter};
use fixwin::policy::{PlannedCharge, Shown};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::adjustments::AdjustmentBody;
use super::counters::is_held_back;
use super::listed::{self, Clues};
use super::rules::{Rules, SourcedRule};
use crate::serve::node::Node;
use crate::serve::observe::{Refusals, RefusedKey, RuleSource};
use crate::serve::openapi::{AdminErrors, BodyErrors};
use crate::serve::reply::{self, Message, Problem, Reply};
use crate::serve::wire::{Attributes, hex};

const MAX_COUNTERS: usize = 200;
/// Of one rule, for a client that gives only part of its key.
const MAX_MATCHING_KEYS: usize = 50;

/// A client: what is known of its requests, or a key that is listed under a rule.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CustomerQuery {
    /// A value may be a short digest, as pages show it. A null says that the requests have none.
    #[serde(default)]
    attributes: Attributes,
    /// The rule that `key` is listed under. Without `key`, only this rule's counter is given.
    rule: Option<String>,
    /// The digest of a key.
    #[schema(pattern = "^[0-9a-fA-F]{1,32}$")]
    key: Option<String>,
}

/// What is known of a client.
#[derive(Serialize, ToSchema)]
struct CustomerBody {
    /// Whether an entry of `exempt` matches the attributes.
    exempt: bool,
    /// A block that matches the attributes.
    block: Option<AdjustmentBody>,
    /// The client's counters, whether or not their rules' conditions match, and then the shared ones.
    counters: Vec<CustomerCounter>,
    /// How many counters are left out, past the first 200.
    more: usize,
    /// The rules of whose keys only a part is given. Only their counters that refused lately are above.
    partly_named: Vec<PartlyNamed>,
    /// A query that finds this client again, and holds no secret.
    address: Address,
}

/// A rule, and the rest of its key.
#[derive(Serialize, ToSchema)]
struct PartlyNamed {
    rule: String,
    needs: Vec<String>,
}

/// A body for this route.
#[derive(Serialize, ToSchema)]
struct Address {
    attributes: BTreeMap<String, Option<String>>,
    rule: Option<String>,
    key: Option<String>,
}

/// One counter of a client.
#[derive(Serialize, ToSchema)]
struct CustomerCounter {
    rule: String,
    description: String,
    shadow: bool,
    /// That of the rule's meter, such as `USD`. The amounts are then millionths of it.
    currency: Option<String>,
    /// Whether the rule caps the requests in flight.
    concurrent: bool,
    /// The key's digest, or null for a counter that everybody shares.
    key: Option<String>,
    /// The key as pages show it.
    label: String,
    /// Null while the store is down, as is `reset`.
    used: Option<u64>,
    /// Epoch seconds, rounded up.
    reset: Option<u64>,
    /// When the key's window began, in epoch seconds.
    start: u64,
    /// What is left of it. Null if the key was never granted any, or the store is down.
    credit: Option<u64>,
    /// Whether requests pass over the limit too.
    soft: bool,
    /// Whether the key can be granted credit.
    takes_credit: bool,
    /// `month` or `week`, if the key can have a billing day.
    billing_period: Option<String>,
    /// Whether `/v1/history` has its days.
    has_history: bool,
    /// The highest limit that one of its requests has met in this window, if `limit` is null and the rule has `keep`.
    highest_limit: Option<u64>,
    /// With top-ups. Null if it depends on the attributes in `needs`.
    limit: Option<u64>,
    /// The attributes that are not given, and that overrides look at.
    needs: Vec<String>,
    /// What sets the limit before top-ups: `rule`, `override` or `own_limit`.
    source: &'static str,
    /// The limit that the rule or its override sets.
    policy_limit: u64,
    /// The condition of the override that matches.
    override_when: Option<String>,
    /// The key's own limits, and then its top-ups, credit and billing day.
    adjustments: Vec<AdjustmentBody>,
    ban: Option<AdjustmentBody>,
    /// Whether the key shares a counter with others, because the rule is at `max_keys`.
    overflow: bool,
    /// Whether the key is new, and `newcomers` admits no more in this window.
    held_back: bool,
    /// Those on all nodes, newest first.
    refusals: Vec<Refusals>,
}

/// The search for a client's counters.
struct Search<'r> {
    rules: &'r Rules,
    /// The values that are known.
    attributes: Attributes,
    /// Those that are known only as short digests.
    digests: Clues,
    /// The key that was given by its digest.
    listed: Option<(SourcedRule<'r>, Counter)>,
    /// Keys that were refused or adjusted, among which a part of a key can be looked for.
    candidates: Vec<Counter>,
}

/// Show a client's use and true limit under every rule, with its bans, block and recent refusals.
#[utoipa::path(post, path = "/v1/customer", request_body = CustomerQuery, security(("admin" = [])), responses(
    (status = 200, description = "The client", body = CustomerBody),
    (status = 404, description = "There is no such rule, or no listed key has a short digest", body = Message),
    BodyErrors, AdminErrors,
))]
pub async fn customer(node: &Node, query: CustomerQuery) -> Result<Reply, Problem> {
    let (rules, refused) = (&Rules::of(node), node.refused_keys().await);
    let named = query.rule.as_deref().map(|name| rules.named(name)).transpose()?;
    let only = named.filter(|_| query.key.is_none());
    let search = Search::new(node, rules, named, query, &refused).await?;
    let (mut found, mut partly_named) = (Vec::new(), Vec::new());
    if let Some(under) = only {
        found.push((under, rules.counter(under, &search.attributes)?));
    }
    for under in rules.all().filter(|_| only.is_none()) {
        let (counters, needs) = search.under(under);
        found.extend(counters.into_iter().map(|charge| (under, charge)));
        partly_named.extend(
            (!needs.is_empty()).then(|| PartlyNamed { rule: under.rule.label().to_owned(), needs }),
        );
    }
    found.sort_by_key(|(_, charge)| charge.key.digest().is_none());
    search.require_digests_in(&found)?;

    let (attributes, mut counters) = (&search.attributes, Vec::new());
    for (under, charge) in found.iter().take(MAX_COUNTERS) {
        let (needs, refusals) =
            (rules.deciding(charge, attributes), RefusedKey::runs_of(&refused, charge));
        counters.push(CustomerCounter::read(node, *under, charge.clone(), needs, refusals).await);
    }
    let body = CustomerBody {
        exempt: rules.policy.explain(attributes).exempt,
        block: node.engine.planner().block_on(attributes).map(|it| AdjustmentBody::new(node, &it)),
        more: found.len() - counters.len(),
        counters,
        partly_named,
        address: search.address(&found),
    };
    Ok(reply::json(StatusCode::OK, &body))
}

impl<'r> Search<'r> {
    async fn new(
        node: &Node,
        rules: &'r Rules,
        named: Option<SourcedRule<'r>>,
        query: CustomerQuery,
        refused: &[RefusedKey],
    ) -> Result<Self, Problem> {
        let CustomerQuery { mut attributes, key, .. } = query;
        let is_hidden = |name: &str| rules.all().any(|under| listed::is_hidden(under, name));
        let digests = attributes
            .take_if(|name, value| listed::is_digest(value) && is_hidden(&name.to_string()));
        let short = |(name, digest): (_, String)| {
            (format!("{name}"), listed::shortened(&digest).to_lowercase())
        };
        let mut digests = Clues::from_iter(digests.into_iter().map(short));
        let mut candidates = Vec::from_iter(refused.iter().map(|it| it.key.clone()));
        if !digests.is_empty() {
            let adjustments =
                [true, false].map(|bans| node.engine.admin().list_adjustments(bans)).concat();
            let keys = adjustments.iter().filter_map(|it| it.counter());
            candidates.extend(
                keys.filter(|key| digests.values().any(|it| key.label.contains(it))).cloned(),
            );
        }
        let mut listed = match (named, key) {
            (None, Some(_)) => return Err(Problem::bad_request("rule: a key needs its rule")),
            (Some(under), Some(key)) => Some((
                under,
                listed::identify(node, rules, under, listed::parse_digest(&key)?, refused).await,
            )),
            (_, None) => None,
        };
        if let Some((under, key)) = &mut listed {
            if key.key.map(hex).as_ref() == Some(&key.label) {
                let shown =
                    attributes.iter().map(|(name, value)| (name.to_string(), value.clone()));
                let clues = Clues::from_iter(
                    shown
                        .filter(|(name, _)| !listed::is_hidden(*under, name))
                        .chain(digests.clone()),
                );
                if listed::names_in_label(*under).all(|name| clues.contains_key(name)) {
                    key.label = listed::label_of(*under, &clues);
                }
            }
            for (name, value) in listed::clues_of(*under, key) {
                if listed::is_hidden(*under, &name) {
                    digests.insert(name, value);
                } else {
                    attributes.add(&name, &value);
                }
            }
        }
        Ok(Self { rules, attributes, digests, listed, candidates })
    }

    /// The client's counters under one rule, and the attributes that its key needs besides.
    fn under(&self, under: SourcedRule<'_>) -> (Vec<PlannedCharge>, Vec<String>) {
        let Self { rules, attributes, digests, .. } = self;
        // Others share a part of a listed key, as they do a path, so only all of it says who the client is.
        let holds = |other: SourcedRule<'_>| {
            other.rule.key_names().iter().all(|it| under.rule.key_names().contains(it))
        };
        let is_of_policy = under.source == RuleSource::Policy;
        let may_search =
            self.listed.as_ref().map_or(is_of_policy || !digests.is_empty(), |(other, _)| {
                is_of_policy && holds(*other)
            });
        let counter_of = |key: &Counter| {
            rules.counter_of_key(under.rule, listed::counter_key(under, key), attributes)
        };
        if let Some((_, key)) =
            self.listed.as_ref().filter(|(other, _)| other.shares_keys_with(under))
        {
            return (vec![counter_of(key)], Vec::new());
        }

        let is_given =
            |name: &String| attributes.value(name).is_some() || digests.contains_key(name);
        let (given, needs): (Vec<_>, Vec<_>) =
            listed::names_in_label(under).cloned().partition(is_given);
        let is_named = under.rule.key_parts.iter().any(|part| is_given(&part.name));
        match rules.counter(under, attributes).ok().filter(|it| it.missing_attribute().is_none()) {
            Some(charge) if is_named || under.rule.key_parts.is_empty() => {
                // A value that an Envoy rule file fixes may be another client's.
                let own = listed::clues_of(under, &Counter::of(&charge));
                let is_other =
                    digests.iter().any(|(name, it)| own.get(name).is_some_and(|own| own != it));
                return (Vec::from_iter((!is_other).then_some(charge)), Vec::new());
            }
            _ if given.is_empty() || !may_search => return Default::default(),
            _ => {}
        }
        let clues = self.clues(under, &given);
        let alike = Vec::from_iter(
            rules.all().filter(|it| it.shares_keys_with(under)).map(|it| it.rule.id()),
        );
        let matching = self.candidates.iter().filter(|key| {
            let known = alike.contains(&&*key.rule).then(|| listed::clues_of(under, key));
            known.is_some_and(|known| {
                given
                    .iter()
                    .all(|name| known.contains_key(name) && known.get(name) == clues.get(name))
            })
        });
        let distinct = BTreeMap::from_iter(matching.map(|key| (key.key, key)));
        (
            distinct.into_values().take(MAX_MATCHING_KEYS).map(counter_of).collect(),
            if is_of_policy { needs } else { Vec::new() },
        )
    }

    /// The `given` values as a key of this rule would show them.
    fn clues(&self, under: SourcedRule<'_>, given: &[String]) -> Clues {
        // The policy spells a value only as part of a whole key, and any attribute takes an address.
        let mut whole = self.attributes.clone();
        whole.take_if(|_, value| value.is_empty());
        under.rule.key_names().iter().for_each(|name| whole.add(name, "192.0.2.1"));
        let key = self.rules.counter(under, &whole).map(|charge| Counter::of(&charge));
        let mut clues = key.map(|key| listed::clues_of(under, &key)).unwrap_or_default();
        clues.extend(self.digests.clone());
        clues.retain(|name, _| given.contains(name));
        clues
    }

    fn require_digests_in(
        &self,
        found: &[(SourcedRule<'_>, PlannedCharge)],
    ) -> Result<(), Problem> {
        let is_found =
            |name: &&String| found.iter().any(|(under, _)| listed::is_hidden(*under, name));
        self.digests.keys().find(|name| self.listed.is_none() && !is_found(name)).map_or(Ok(()), |name| {
            let message = format!("attributes: {name} is a digest, and no key that was refused lately or adjusted has it with these attributes; give the value itself");
            Err(Problem::new(StatusCode::NOT_FOUND, message))
        })
    }

    /// A secret becomes its short digest, and a key that it is a part of says exactly who the client is.
    fn address(&self, found: &[(SourcedRule<'_>, PlannedCharge)]) -> Address {
        let may_stay =
            |(name, value): &&(_, String)| value.is_empty() || self.rules.policy.may_show(name);
        let attributes = self.attributes.iter().filter(may_stay);
        let attributes = attributes.map(|(name, value)| {
            (name.to_string(), Some(value.clone()).filter(|it| !it.is_empty()))
        });
        let has_secret = |(under, _): &&(SourcedRule<'_>, _)| {
            under.rule.key_parts.iter().any(|part| part.shown != Shown::AsText)
        };
        let secret =
            found.iter().filter(has_secret).min_by_key(|(under, _)| under.rule.key_parts.len());
        let listed = self.listed.as_ref().map(|(under, key)| (*under, key.key));
        let of_secret = secret
            .map(|(under, charge)| listed::clues_of(*under, &Counter::of(charge)))
            .unwrap_or_default();
        let digests = of_secret
            .into_iter()
            .filter(|(name, _)| self.attributes.value(name).is_some())
            .chain(self.digests.clone());
        let attributes = digests.map(|(name, digest)| (name, Some(digest))).chain(attributes);
        let (under, key) =
            listed.or(secret.map(|(under, charge)| (*under, charge.key.digest()))).unzip();
        Address {
            attributes: attributes.collect(),
            rule: under.map(|it| it.rule.label().to_owned()),
            key: key.flatten().map(hex),
        }
    }
}

impl CustomerCounter {
    async fn read(
        node: &Node,
        under: SourcedRule<'_>,
        charge: PlannedCharge,
        mut needs: Vec<String>,
        refusals: Vec<Refusals>,
    ) -> Self {
        let (admin, policy_limit) = (node.engine.admin(), charge.limit);
        let override_when = charge.override_condition();
        let mut source = if override_when.is_some() { "override" } else { "rule" };
        let now = node.engine.store().now();
        let mut adjustments = Vec::new();
        let mut ban = None;
        for adjustment in admin.adjustments_of(&charge).into_iter().filter(|it| it.is_in_force(now))
        {
            let body = AdjustmentBody::new(node, &adjustment);
            match adjustment.change {
                Change::Limit { .. } => {
                    source = "own_limit";
                    needs.clear();
                    adjustments.insert(0, body);
                }
                Change::Ban { .. } => ban = Some(body),
                _ => adjustments.push(body),
            }
        }
        let usage = admin.usage_of(&charge).await;
        let key = charge.key.digest();
        Self {
            rule: under.rule.label().to_owned(),
            description: under.describe(),
            shadow: charge.rule().is_shadow(),
            currency: under.rule.currency().map(str::to_owned),
            concurrent: under.rule.is_concurrent(),
            key: key.map(hex),
            label: charge.key_label(),
            used: usage.map(|usage| usage.used()),
            reset: usage.map(|usage| usage.reset().as_secs_ceil()),
            start: admin.window_of(&charge).start.as_secs_ceil(),
            credit: usage.and_then(|usage| usage.credit()),
            soft: charge.is_soft,
            takes_credit: under.rule.require_plain_windows().is_ok() && !charge.rule().is_shadow(),
            billing_period: Some(charge.rule().limit().window().to_string())
                .filter(|it| matches!(&it[..], "month" | "week")),
            has_history: under.rule.keeps_days(),
            highest_limit: if needs.is_empty() { None } else { admin.limit_met(&charge).await },
            limit: needs.is_empty().then(|| admin.limit_of(&charge)),
            needs,
            source,
            policy_limit,
            override_when,
            adjustments,
            ban,
            overflow: usage.is_some_and(|usage| usage.is_overflow()),
            held_back: usage.as_ref().is_some_and(is_held_back),
            refusals,
        }
    }
}
