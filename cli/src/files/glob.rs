//! Expands `*`, `?`, `[a-z]` and `{a,b}` in a path.

use glob::Pattern;
use ringfs_core::{Error, ErrorKind, Result, ensure, error, path};

use super::store::{Item, Store};

const MAX_ALTERNATIVES: usize = 10_000;

/// What a pattern matches, in order of name. A path that exists as written is not a pattern, and
/// a pattern that matches nothing is an error.
pub async fn expand(store: Store<'_>, pattern: &str) -> Result<Vec<Item>> {
    let is_pattern = pattern.contains(['*', '?', '[', '{']);
    match store.stat(pattern).await {
        Err(cause) if is_pattern && may_hide_matches(&cause, store, pattern) => {}
        exact => return Ok(vec![exact?]),
    }
    let mut items = Vec::new();
    for alternative in alternatives(pattern)? {
        items.extend(matches(store, &alternative).await?);
    }
    items.sort_by(|a, b| a.path.cmp(&b.path));
    items.dedup_by(|a, b| a.path == b.path);
    ensure!(!items.is_empty(), NotFound, "nothing matches {pattern}");
    Ok(items)
}

fn may_hide_matches(cause: &Error, store: Store, pattern: &str) -> bool {
    match cause.kind {
        ErrorKind::NotFound | ErrorKind::NotADirectory => true,
        // A list of alternatives may be longer than any name.
        ErrorKind::InvalidPath => matches!(store, Store::Local) || pattern.starts_with('/'),
        _ => false,
    }
}

async fn matches(store: Store<'_>, pattern: &str) -> Result<Vec<Item>> {
    let root = if pattern.starts_with('/') { "/" } else { "." };
    let mut found = vec![store.stat(root).await?];
    for name in path::names(pattern) {
        let wildcard = wildcard(name);
        for dir in std::mem::take(&mut found).iter().filter(|item| item.is_dir()) {
            match &wildcard {
                None => found.extend(store.find(&path::join(&dir.path, name)).await?),
                Some(wildcard) => {
                    let entries = store.list(&dir.path, false).await?.into_iter().flatten();
                    found.extend(entries.filter(|item| wildcard.matches(item.name())));
                }
            }
        }
    }
    found.retain(|item| item.is_dir() || !pattern.ends_with('/'));
    Ok(found)
}

/// `None` for a name that stands for itself, as one with an unclosed `[` does.
fn wildcard(name: &str) -> Option<Pattern> {
    let mut name = name.contains(['*', '?', '[']).then(|| name.replace("[^", "[!"))?;
    while name.contains("**") {
        name = name.replace("**", "*");
    }
    Pattern::new(&name).ok()
}

/// The patterns that the braces in `pattern` stand for.
fn alternatives(pattern: &str) -> Result<Vec<String>> {
    let (mut pending, mut plain) = (vec![pattern.to_owned()], Vec::new());
    while let Some(text) = pending.pop() {
        let innermost = text.match_indices('}').find_map(|(close, _)| {
            let open = text[..close].rfind('{')?;
            let choices = &text[open + 1..close];
            (choices.contains(',') && !choices.contains('}')).then_some((open, choices, close))
        });
        match innermost {
            None => plain.push(text),
            Some((open, choices, close)) => pending.extend(
                choices.split(',').map(|one| [&text[..open], one, &text[close + 1..]].concat()),
            ),
        }
        if pending.len() + plain.len() > MAX_ALTERNATIVES {
            return Err(error!(InvalidArgument, "{pattern} has over {MAX_ALTERNATIVES} choices"));
        }
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn braces_multiply_and_nest() {
        let all = |pattern| BTreeSet::from_iter(alternatives(pattern).unwrap());
        assert_eq!(all("/{a,b/{c,d}}{,x}"), all("{/a,/ax,/b/c,/b/cx,/b/d,/b/dx}"));
        assert_eq!(all("/{a,b/{c,d}}{,x}").len(), 6);
        for literal in ["/{a}", "/a,b}", "/{a,b", "/{a},b}"] {
            assert_eq!(alternatives(literal).unwrap(), [literal]);
        }
        assert!(alternatives(&"{a,b}".repeat(64)).is_err());
    }

    #[test]
    fn wildcards_count_characters() {
        let matches = |pattern, name| wildcard(pattern).unwrap().matches(name);
        assert!(matches("?.csv", "日.csv") && matches("a**", "ab") && matches("*", ".hidden"));
        assert!(matches("[^a-c]", "d") && !matches("[!a-c]", "b") && matches("[*]", "*"));
        assert!(wildcard("a[").is_none() && wildcard("plain").is_none());
    }
}
