//! The heaviest keys of a rule, and those nearest their limit, for the dashboard. To find them takes
//! a whole export, so a page gets the last ranking at once while the next is made.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fixwin::admin::{ExportError, KeyUsage, WhichWindow};
use fixwin::policy::PolicyRule;
use http::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

use super::listed;
use super::rules::Rules;
use super::usage::{By, Top, UsageRow};
use crate::serve::node::Node;
use crate::serve::reply::{self, Problem, Reply};
use crate::serve::request::parse_query;

const KEYS: usize = 10;
/// After a ranking the store gets a rest, of this many times as long as it took.
const REST: u32 = 10;
const SHORTEST_REST: Duration = Duration::from_secs(2);
/// Most rankings take less than this, and so are worth waiting for.
const PATIENCE: Duration = Duration::from_millis(500);

/// By the ids of the rules' counters. A node ranks only while some page asks.
#[derive(Default)]
pub struct Rankings(Mutex<HashMap<u64, watch::Sender<State>>>);

#[derive(Default)]
struct State {
    /// The last whole ranking, or while the first is made, that of the keys so far.
    ranking: Ranking,
    error: Option<ExportError>,
    is_busy: bool,
    next_at: Option<Instant>,
}

#[derive(Clone, Default)]
struct Ranking {
    heaviest: Vec<KeyUsage>,
    nearest: Vec<KeyUsage>,
    keys: usize,
    /// When it began, in epoch seconds. `None` until it is whole.
    at: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    rule: String,
}

impl Rankings {
    pub async fn answer(&self, node: &Arc<Node>, query: &str) -> Result<Reply, Problem> {
        let (Query { rule: name }, rules) = (parse_query(query)?, Rules::of(node));
        let under = rules.named(&name)?;
        let state = self.0.lock().entry(under.rule.rule.id()).or_default().clone();
        let is_due = state.send_if_modified(|it| {
            it.next_at.is_none_or(|at| at <= Instant::now())
                && !std::mem::replace(&mut it.is_busy, true)
        });
        if is_due {
            tokio::spawn(refresh(node.clone(), under.rule.clone(), state.clone()));
            let _ =
                tokio::time::timeout(PATIENCE, state.subscribe().wait_for(|it| !it.is_busy)).await;
        }
        let State { ranking, error, .. } = &*state.borrow();
        error.clone().map_or(Ok(()), Err)?;
        let rows = |rows: &[KeyUsage]| {
            let row = |usage: &KeyUsage| {
                let mut row = json!(UsageRow::of(usage));
                row["label"] = listed::label_of(under, &usage.attributes).into();
                row
            };
            Vec::from_iter(rows.iter().map(row))
        };
        let Ranking { heaviest, nearest, keys, at } = ranking;
        let currency = under.rule.currency();
        Ok(reply::json(
            StatusCode::OK,
            &json!({ "heaviest": rows(heaviest), "nearest": rows(nearest), "keys": keys, "at": at, "currency": currency }),
        ))
    }
}

async fn refresh(node: Arc<Node>, rule: Arc<PolicyRule>, state: watch::Sender<State>) {
    let started = Instant::now();
    let error = rank(&node, &rule, &state).await.err();
    let next_at = Some(Instant::now() + SHORTEST_REST.max(REST * started.elapsed()));
    state.send_modify(|it| (it.error, it.is_busy, it.next_at) = (error, false, next_at));
}

async fn rank(
    node: &Node,
    rule: &Arc<PolicyRule>,
    state: &watch::Sender<State>,
) -> Result<(), ExportError> {
    let at = node.engine.store().now().as_millis() / 1000;
    let mut export = node.engine.admin().export(rule, WhichWindow::Current).await?;
    let (mut heaviest, mut nearest, mut keys) =
        (Top::new(By::Used, KEYS), Top::new(By::Share, KEYS), 0);
    loop {
        let page = export.next_page().await?;
        let at = page.is_none().then_some(at);
        let keyed = page.into_iter().flatten().filter(|row| row.key.is_some());
        for row in keyed.filter_map(|row| node.engine.admin().as_it_stands(rule, row)) {
            heaviest.consider(&row);
            nearest.consider(&row);
            keys += 1;
        }
        let ranking =
            || Ranking { heaviest: heaviest.rows.clone(), nearest: nearest.rows.clone(), keys, at };
        state.send_modify(|it| {
            if at.is_some() || it.ranking.at.is_none() {
                it.ranking = ranking()
            }
        });
        if at.is_some() {
            return Ok(());
        }
    }
}
