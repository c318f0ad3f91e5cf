//! Bringing a world to rest, and comparing it with the model.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use super::{Node, Outcome, Site, World};
use crate::admin::WhichWindow;
use crate::simulator::model::{ACCOUNTS, PLAN_LIMIT, Rule, Tally};
use crate::simulator::wire::Unanswered;
use crate::store::change::Digest;
use crate::{Reason, Timestamp};

impl World {
    /// Mends everything, and waits until the store has all changes, and each node all adjustments.
    pub(super) async fn rest(&mut self) -> Outcome {
        self.network.trouble.store(0, Relaxed);
        for node in &self.nodes {
            node.line.mend();
            node.clock_error.store(0, Relaxed);
        }
        // A message that is on its way may still be lost.
        sleep(Duration::from_millis(5 + std::mem::take(&mut self.clock_error))).await;
        for node in &self.nodes {
            node.line.mend();
            node.engine.store().flush().await.map_err(|it| format!("a flush failed: {it}"))?;
        }
        for node in &mut self.nodes {
            node.engine.sync().await.map_err(|it| format!("a sync failed: {it}"))?;
            node.has_shared_seal = true;
        }
        for Unanswered { rule, key, at, units } in self.network.unanswered.lock().drain(..) {
            let Some(rule) = Rule::ALL.into_iter().find(|it| format!("{it:?}") == rule) else {
                self.streams.may_have_leaked(at.0);
                continue;
            };
            let has_key = |it: &usize| Digest::of(&self.charge(0, rule, *it).store_charge()) == key;
            let account = (0..ACCOUNTS.len()).find(has_key).unwrap();
            self.model.unanswered(rule, account, &(at.0..=at.0), units);
        }
        self.is_calm = true;
        Ok(())
    }

    pub(super) async fn compare(&mut self) -> Outcome<Tally> {
        self.rest().await?;
        for account in 0..ACCOUNTS.len() {
            self.compare_limits(account).await?;
            self.compare_counts(account).await?;
        }
        let decision = self.nodes[0].engine.peek(&self.stream_plan(0)).await;
        let (held, expected) = (decision.usages()[0].used(), self.streams.slots(decision.at().0));
        require!(expected.contains(&held), "{held} slots are held, not {expected:?}");
        let tally = self.compare_bills().await?;
        for account in 0..ACCOUNTS.len() {
            self.compare_credit(account).await?;
        }
        if let Site::Simulated(server) = &self.site {
            server.replicate();
        }
        Ok(tally)
    }

    async fn compare_limits(&self, account: usize) -> Outcome {
        let (model, name) = (&self.model, ACCOUNTS[account]);
        let own_limit = model.own_limits[account].unwrap_or(self.token_limit);

        let ban = |node: usize| {
            let charge = self.charge(node, Rule::Sliding, account);
            self.nodes[node].engine.admin().adjustments_of(&charge).first().map(|ban| ban.created)
        };
        for (node, Node { engine, .. }) in self.nodes.iter().enumerate() {
            let limit = |rule| engine.admin().limit_of(&self.charge(node, rule, account));
            let reason = engine.peek(&self.plan(node, account)).await.reason();
            let monthly = 100_000 + model.topped_up(account, engine.store().now().0);
            let expected = (own_limit, monthly, model.is_blocked[account]);
            let found = (limit(Rule::Tokens), limit(Rule::Month), reason == Some(Reason::Block));
            require!(found == expected, "{name} has {found:?} on node {node}, not {expected:?}");
            require!(ban(node) == ban(0), "nodes 0 and {node} differ on the ban of {name}");
        }
        Ok(())
    }

    async fn compare_counts(&self, account: usize) -> Outcome {
        // What credit has paid counts against no limit, so the last rule is compared by its bills.
        for rule in Rule::ALL.into_iter().filter(|rule| *rule != Rule::Plan) {
            let (engine, charge) = (&self.nodes[0].engine, self.charge(0, rule, account));
            let usage = engine.admin().usage_of(&charge).await.ok_or("the store is down")?;
            let (used, expected) =
                (usage.used(), self.model.used(rule, account, usage.counted_at().0));
            let name = ACCOUNTS[account];
            require!(expected.holds(used), "{name} has used {used} of {rule:?}, not {expected:?}");
        }
        Ok(())
    }

    async fn compare_bills(&mut self) -> Outcome<Tally> {
        let (mut tally, node) = (Tally::default(), self.below(self.nodes.len()));
        let (engine, now) = (&self.nodes[node].engine, self.time());
        for (rule, start) in self.model.billed_windows(now.0) {
            let charge = self.charge(node, rule, 0);
            let mut export = engine
                .admin()
                .export(&charge.rule, WhichWindow::Holding(Timestamp(start)))
                .await
                .unwrap();
            let mut bills = BTreeMap::new();
            self.subscriptions
                .from_credit
                .retain(|(_, other), _| rule != Rule::Plan || *other != start);
            while let Some(rows) = export.next_page().await.unwrap() {
                for row in rows.into_iter().filter(|row| row.window.start.0 == start) {
                    let name = row.attributes.get("account").cloned();
                    if let Some(account) = ACCOUNTS
                        .iter()
                        .position(|it| name.as_deref() == Some(it))
                        .filter(|_| rule == Rule::Plan)
                    {
                        self.subscriptions.from_credit.insert((account, start), row.from_credit);
                        require!(
                            row.limit == Some(PLAN_LIMIT) || self.model.has_lost_data,
                            "{row:?} has another limit"
                        );
                    }
                    bills.insert(name, row.used);
                }
            }
            // After a loss of data, units may outlive the record of whose they are.
            let unnamed = bills.get(&None).copied().unwrap_or(0);
            require!(
                unnamed == 0 || self.model.has_lost_data,
                "{unnamed} units of {rule:?} at {start} are nobody's"
            );
            for (account, name) in ACCOUNTS.into_iter().enumerate() {
                let billed = bills.get(&Some(name.to_owned())).copied().unwrap_or(0);
                let expected = self.model.bill((rule, start, account));
                require!(
                    expected.holds(billed),
                    "{name} is billed {billed} for {rule:?} at {start}, not {expected:?}"
                );
                if expected.most > 0 {
                    let exact = (expected.least == expected.most).into();
                    tally += Tally { bills: 1, exact, units: billed };
                }
            }
        }
        Ok(tally)
    }
}
