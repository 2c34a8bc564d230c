//! The programs and the running clusters of a comparison.

use std::collections::BTreeMap;
use std::fs::File;

use ringfs_core::Result;
use serde_json::{Value, json};

use super::cases::Case;
use super::column::Column;
use super::hdfs::{self, Hdfs};
use super::java_side::{JavaSide, Servers};
use super::ringfs::Ringfs;
use super::seaweedfs::{Seaweedfs, Weed};
use super::short_circuit;
use super::side::Side;
use super::turn::Task;
use crate::java::{Java, Settings};
use crate::note;
use crate::options::Options;
use crate::row::Row;
use crate::waiter::Waiter;

pub struct Stage<'a> {
    /// Cases with the same settings share them. They end before the classes' folder is removed.
    pub sides: BTreeMap<Column, JavaSide<'a>>,
    pub java: Java,
    /// For the servers and the clients of `local`.
    pub with_library: Option<[Java; 2]>,
    pub weed: Option<Weed>,
    pub seaweedfs: Option<Seaweedfs<'a>>,
    pub waiter: &'a Waiter,
}

impl Stage<'_> {
    /// Leaves just the clusters of `columns` running, set for `case`.
    pub fn prepare(&mut self, case: &Case, columns: &[Column], options: &Options) -> Result<()> {
        let wanted: BTreeMap<_, _> = (columns.iter().filter(|column| column.has_java_client()))
            .map(|&column| (column, self.settings(case, column, options)))
            .collect();
        self.sides.retain(|column, side| wanted.get(column) == Some(&side.settings));
        for (column, settings) in wanted {
            if self.sides.contains_key(&column) {
                continue;
            }
            note(format_args!("starting {}", column.title()));
            let [for_servers, for_client] = self.javas(case);
            let servers: Box<dyn Servers> = match column {
                Column::RingfsJava => Box::new(Ringfs::start(&settings, options)?),
                _ => Box::new(Hdfs::start(for_servers, &settings, options, self.waiter)?),
            };
            let side = JavaSide::start(servers, for_client, settings, options, self.waiter)?;
            self.sides.insert(column, side);
        }
        match self.weed.as_ref().filter(|_| columns.contains(&Column::Seaweedfs)) {
            Some(_) if self.seaweedfs.is_some() => {}
            Some(weed) => {
                note("starting SeaweedFS");
                self.seaweedfs = Some(weed.start(options, self.waiter)?);
            }
            None => self.seaweedfs = None,
        }
        Ok(())
    }

    pub fn end_case(&mut self) -> Result<()> {
        self.sides.values_mut().try_for_each(Side::end_case)?;
        self.seaweedfs.iter_mut().try_for_each(Side::end_case)
    }

    pub fn take_turn(&mut self, column: Column, task: Task) -> Result<Vec<Row>> {
        // What the last turn left for the disk to do must not fall to this one.
        rustix::fs::syncfs(File::open(&task.options.dir)?).map_err(std::io::Error::from)?;
        let rows = match (self.sides.get_mut(&column), &mut self.seaweedfs) {
            (Some(side), _) => side.take_turn(task),
            (_, Some(side)) if column == Column::Seaweedfs => task.run(side),
            _ => task.run_native(),
        };
        rows.map_err(|error| error.context(column.title()))
    }

    /// The versions and the settings of the peers, as they are prepared for `case`.
    pub fn describe(&self, case: &Case) -> Result<Value> {
        let [servers, client] = self.javas(case);
        let [jdk, hadoop] = servers.versions(self.waiter)?;
        let of_clients = match case.is_local() {
            true => client.versions(self.waiter)?[1].clone(),
            false => hadoop.clone(),
        };
        let settings = |column| {
            let mut settings = self.sides.get(&column)?.settings.clone();
            // It names a folder of this run alone.
            settings.remove(short_circuit::SOCKET_KEY);
            Some(settings)
        };
        Ok(json!({
            "hadoop": hadoop,
            "hadoop_of_all_clients": of_clients,
            "java": jdk,
            "jvm_options": servers.options(),
            "settings": settings(Column::Hdfs),
            "settings_unchecked": settings(Column::HdfsUnchecked),
            "settings_as_shipped": settings(Column::HdfsAsShipped),
            "seaweedfs": self.weed.as_ref().map(Weed::describe),
        }))
    }

    /// For the servers, and for the clients.
    fn javas(&self, case: &Case) -> [&Java; 2] {
        let with_library = self.with_library.as_ref().filter(|_| case.is_local());
        with_library.map_or([&self.java; 2], |both| both.each_ref())
    }

    fn settings(&self, case: &Case, column: Column, options: &Options) -> Settings {
        let mut settings = hdfs::settings(options, case.buffer_bytes());
        if case.is_local() {
            settings.extend(short_circuit::settings(self.java.folder()));
        }
        match column {
            Column::HdfsUnchecked => {
                settings.extend(short_circuit::UNCHECKED.map(|(key, value)| (key, value.into())));
            }
            Column::HdfsAsShipped => drop(settings.remove(hdfs::SYNC_KEY)),
            _ => {}
        }
        settings
    }
}
