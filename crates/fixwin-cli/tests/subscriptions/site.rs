//! Nodes and their store on one clock, which a test moves on by days.

use std::process::Command;

use fixwin_testkit::{Clock, Cluster, Redis, Server, eventually};

use crate::{DISK, DURABLE, FIXWIN, await_store, epoch, serve_with};

pub struct Site {
    pub nodes: Vec<Server>,
    /// Empty on the disk, and several on a Cluster.
    pub redis: Vec<Redis>,
    pub clock: Clock,
}

impl Site {
    /// Runs `test` with one node on the disk, on Redis and on a Cluster, from the instant `start`.
    pub fn on_lasting_stores(start: &str, policy: &str, test: impl Fn(&mut Self)) {
        let stores: [fn() -> _; 3] = [
            || (DISK.to_owned(), Vec::new()),
            || {
                let redis = Redis::start(DURABLE);
                (redis.url(), vec![redis])
            },
            || {
                let cluster = Cluster::with_config(DURABLE);
                (cluster.url(), cluster.nodes.into())
            },
        ];
        for (store, redis) in stores.iter().map(|start| start()) {
            println!("on {store}");
            let mut site = Self::new(epoch(start));
            site.adopt(redis);
            site.add_node(policy, &store, &[]);
            test(&mut site);
        }
    }

    pub fn new(epoch_seconds: i64) -> Self {
        Self {
            nodes: Vec::new(),
            redis: Vec::new(),
            clock: Clock::starting_at(epoch_seconds).cached(),
        }
    }

    /// Puts `redis` on the site's clock.
    pub fn adopt(&mut self, redis: Vec<Redis>) {
        self.redis = redis;
        self.redis.iter_mut().for_each(|it| it.restart_on(&self.clock));
        self.await_redis();
    }

    pub fn add_node(&mut self, policy: &str, store: &str, flags: &[&str]) {
        let node = serve_with(self.command(FIXWIN), policy, store, flags);
        await_store(&node);
        self.nodes.push(node);
    }

    /// A program that reads the site's clock.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        self.clock.govern(&mut command);
        command
    }

    pub fn node(&self) -> &Server {
        &self.nodes[0]
    }

    pub fn travel_to(&mut self, instant: &str) -> &Server {
        self.restart_at(epoch(instant));
        self.node()
    }

    /// A running node disbelieves a clock that jumps, so everything is killed and started again.
    pub fn restart_at(&mut self, epoch_seconds: i64) {
        self.nodes.iter_mut().for_each(|node| node.process.kill());
        self.redis.iter_mut().for_each(|redis| redis.process.kill());
        self.clock.jump_to(epoch_seconds);
        self.redis.iter_mut().for_each(Redis::restart);
        self.await_redis();
        self.nodes.iter_mut().for_each(Server::restart);
        self.nodes.iter().for_each(await_store);
    }

    fn await_redis(&self) {
        for redis in &self.redis {
            eventually("Redis serves its data", || {
                let cluster = redis.try_run::<String>("CLUSTER INFO");
                redis.try_run::<u64>("DBSIZE").is_ok()
                    && !cluster.is_ok_and(|info| info.contains("cluster_state:fail"))
            });
        }
    }
}
