//! Permission bits, as `chmod` reads them and `ls` shows them.

use ringfs_core::{Error, Result, error};

const STICKY: u16 = 0o1000;

/// An octal mode, or clauses such as `u+x,go-w`.
#[derive(Clone, Debug)]
pub struct ModeChange(Vec<Clause>);

#[derive(Clone, Copy, Debug)]
struct Clause {
    operator: char,
    /// The bits of the classes that it names.
    who: u16,
    bits: u16,
    /// `X`: execute, for directories and for what someone may execute already.
    search: bool,
}

impl ModeChange {
    pub fn parse(text: &str) -> Result<Self> {
        let clauses = match parse_octal(text) {
            Ok(bits) => Some(vec![Clause { operator: '=', who: 0o1777, bits, search: false }]),
            Err(_) => text.split(',').map(parse_clause).collect(),
        };
        clauses.map(Self).ok_or_else(|| error!(InvalidArgument, "write it like 644 or u+x,go-w"))
    }

    pub fn apply(&self, mode: u16, is_dir: bool) -> u16 {
        self.0.iter().fold(mode, |mode, clause| {
            let search = clause.search && (is_dir || mode & 0o111 != 0);
            let bits = (clause.bits | if search { 0o111 } else { 0 }) & clause.who;
            match clause.operator {
                '+' => mode | bits,
                '-' => mode & !bits,
                _ => mode & !clause.who | bits,
            }
        })
    }
}

pub fn parse_octal(text: &str) -> Result<u16, Error> {
    let mode = u16::from_str_radix(text, 8).ok().filter(|_| !text.starts_with('+'));
    let mode = mode.filter(|&mode| mode <= 0o1777);
    mode.ok_or_else(|| error!(InvalidArgument, "a mode is octal, and at most 1777"))
}

fn parse_clause(text: &str) -> Option<Clause> {
    let (classes, rest) = text.split_at(text.find(['+', '-', '='])?);
    let union = |letters: &str, table: &[(char, u16)]| {
        letters.chars().try_fold(0, |bits, c| Some(bits | table.iter().find(|row| row.0 == c)?.1))
    };
    let classes = if classes.is_empty() { "a" } else { classes };
    let who = union(classes, &[('u', 0o700), ('g', 0o70), ('o', 0o1007), ('a', 0o1777)])?;
    let rights = [('r', 0o444), ('w', 0o222), ('x', 0o111), ('X', 0), ('t', STICKY)];
    let bits = union(&rest[1..], &rights)?;
    Some(Clause { operator: rest.chars().next()?, who, bits, search: rest.contains('X') })
}

/// Such as `drwxr-xr-x`.
pub fn symbolic(mode: u16, is_dir: bool) -> String {
    let letter = |(index, right): (usize, char)| match (index, mode & (0o400_u16 >> index) != 0) {
        (8, true) if mode & STICKY != 0 => 't',
        (8, false) if mode & STICKY != 0 => 'T',
        (_, true) => right,
        (_, false) => '-',
    };
    let kind = if is_dir { 'd' } else { '-' };
    std::iter::once(kind).chain("rwxrwxrwx".chars().enumerate().map(letter)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_follow_chmod() {
        for (text, before, is_dir, after) in [
            ("640", 0o1777, true, "drw-r-----"),
            ("u+x,go-r", 0o644, false, "-rwx------"),
            ("a=rX", 0o600, false, "-r--r--r--"),
            ("a=rX", 0o600, true, "dr-xr-xr-x"),
            ("g=", 0o777, false, "-rwx---rwx"),
            ("+t", 0o777, true, "drwxrwxrwt"),
        ] {
            let mode = ModeChange::parse(text).unwrap().apply(before, is_dir);
            assert_eq!(symbolic(mode, is_dir), after, "{text}");
        }
        for bad in ["", "8", "4755", "+644", "u", "u+q", "z+r", "u+r,"] {
            assert!(ModeChange::parse(bad).is_err(), "{bad}");
        }
    }
}
