//! Where each source of a copy or a move goes, by the rules of `cp`.

use std::collections::HashMap;

use ringfs_core::{Error, Result, ensure, error, path};

use super::store::{Item, Store, without_dot};

/// Pairs each source with its new path: inside `destination` if that is a directory, and
/// otherwise `destination` itself. Several `operands` need a directory, even if only one exists.
pub async fn resolve(
    store: Store<'_>,
    sources: Vec<Item>,
    operands: usize,
    destination: &str,
) -> Result<Vec<(Item, String)>> {
    if sources.is_empty() {
        return Ok(Vec::new());
    }
    let found = store.find(destination).await?;
    if found.as_ref().is_some_and(Item::is_dir) {
        return inside(without_dot(destination), sources);
    }
    let wants_dir = destination.ends_with('/') && sources.iter().any(|source| !source.is_dir());
    if operands.max(sources.len()) > 1 || wants_dir {
        ensure!(found.is_none(), NotADirectory, "{destination} is not a directory");
        return Err(missing_directory(store, destination));
    }
    if let (None, Some((parent, _))) = (found, path::split(destination)) {
        let found = store.find(parent).await?.ok_or_else(|| missing_directory(store, parent))?;
        ensure!(found.is_dir(), NotADirectory, "{parent} is not a directory");
    }
    Ok(sources.into_iter().map(|source| (source, destination.to_owned())).collect())
}

fn inside(dir: &str, sources: Vec<Item>) -> Result<Vec<(Item, String)>> {
    let mut taken = HashMap::new();
    let mut pairs = Vec::new();
    for source in sources {
        let target = match source.name() {
            "." | ".." => dir.to_owned(),
            name => path::join(dir, name),
        };
        match taken.insert(target.clone(), source.path.clone()) {
            None => pairs.push((source, target)),
            Some(other) if other == source.path => {}
            Some(other) => {
                let this = source.path;
                return Err(error!(InvalidArgument, "{other} and {this} would both be {target}"));
            }
        }
    }
    Ok(pairs)
}

fn missing_directory(store: Store, dir: &str) -> Error {
    let command = if matches!(store, Store::Local) { "mkdir" } else { "ringfs mkdir" };
    error!(NotFound, "the directory {dir} does not exist; make it with `{command} -p`")
}

/// Refuses to put something of the cluster onto or into itself.
pub fn check_apart(source: &str, target: &str) -> Result<()> {
    let mut names = path::names(target);
    let is_within = path::names(without_dot(source)).all(|name| names.next() == Some(name));
    ensure!(!is_within, InvalidArgument, "cannot put {source} onto or into itself, as {target}");
    Ok(())
}

pub fn exists(path: &str) -> Error {
    error!(AlreadyExists, "{path} exists; use -f to replace it")
}
