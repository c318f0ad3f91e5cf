use serde_json::json;

use super::output;
use crate::lab::Demand;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    demand: Demand,
    /// Print a policy instead: the global rule, and a per-client rule if --user-limit is given
    #[arg(long)]
    emit_policy: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let sizing = args.demand.size()?;
    let policy = args.demand.policy(&sizing);
    if args.json {
        let mut figures = json!(sizing);
        figures["policy"] = policy.into();
        return output::json(&figures);
    }
    if args.emit_policy {
        return output::text(&policy);
    }
    let steps = args.demand.steps(&sizing).into_iter().zip(1..);
    let rows = steps
        .map(|(step, number)| vec![format!("{number}. {}", step.title), step.working, step.result]);
    output::text(&format!("{}\n{}", output::table("<<<", rows), sizing.outlook()))
}
