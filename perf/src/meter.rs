//! Turns a load into a row, with the CPU time that it took.

use std::time::Duration;

use crate::load::Tally;
use crate::process::cpu_seconds;
use crate::row::{Cost, Figure, GB_A_SECOND, Latency, Row};

pub struct Meter {
    client: u32,
    servers: Option<Vec<u32>>,
    before: [Option<f64>; 2],
}

impl Meter {
    /// Takes process ids. The servers' are known only if they run on this machine.
    pub fn start(client: u32, servers: Option<Vec<u32>>) -> Self {
        let meter = Self { client, servers, before: [None; 2] };
        Self { before: meter.cpu_seconds(), ..meter }
    }

    pub fn row(
        self,
        name: &str,
        unit: &'static str,
        streams: usize,
        elapsed: Duration,
        tally: &Tally,
    ) -> Row {
        let (seconds, before, after) = (elapsed.as_secs_f64(), self.before, self.cpu_seconds());
        let [client_cpu_s, server_cpu_s] = [0, 1].map(|at| Some(Figure(after[at]? - before[at]?)));
        let is_bytes = unit == GB_A_SECOND;
        let amount = tally.amount as f64 / if is_bytes { 1e9 } else { 1.0 };
        let each = |scale: f64| server_cpu_s.map(|cpu| Figure(cpu.0 * scale / amount));
        let cost = Cost {
            streams,
            seconds: Figure(seconds),
            client_cpu_s,
            server_cpu_s,
            server_cpu_s_per_gb: each(1.0).filter(|_| is_bytes),
            server_cpu_us_per_op: each(1e6).filter(|_| !is_bytes),
        };
        Row {
            latency_us: Some(Latency::of(tally)),
            cost: Some(cost),
            ..Row::new(name, amount / seconds, unit)
        }
    }

    /// Of the client, and of the servers.
    fn cpu_seconds(&self) -> [Option<f64>; 2] {
        let servers = self.servers.as_ref();
        let servers = servers.and_then(|pids| pids.iter().copied().map(cpu_seconds).sum());
        [cpu_seconds(self.client), servers]
    }
}
