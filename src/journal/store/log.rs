//! Copies a thread's events to another journal piece by piece, so that each event travels once.

use std::collections::BTreeMap;

use rusqlite::{Connection, Result};
use serde::{Deserialize, Serialize};

use super::totals::next_sequence;
use super::{execute, one_row, rows};

/// The events that a thread's log has gained, by the position of their turn.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LogPiece(BTreeMap<usize, TurnPiece>);

#[derive(Serialize, Deserialize)]
struct TurnPiece {
    /// How many of the turn's events come before these. Any further ones that the reader has are replaced.
    offset: u32,
    events: Vec<String>,
}

impl LogPiece {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes one piece of this one and the one that follows it.
    pub(crate) fn append(&mut self, next: Self) {
        for (position, next) in next.0 {
            match self.0.get_mut(&position) {
                Some(turn) if turn.offset <= next.offset => {
                    turn.events.truncate((next.offset - turn.offset) as usize);
                    turn.events.extend(next.events);
                }
                _ => {
                    self.0.insert(position, next);
                }
            }
        }
    }
}

/// Where each turn's log ended at some moment, in the order of the turns. The default is the start of the log.
#[derive(Clone, Default)]
pub(crate) struct LogEnd(Vec<TurnEnd>);

#[derive(Clone, Copy, Default, PartialEq)]
struct TurnEnd {
    count: u32,
    /// A turn's row may be given to another turn, but no id is given to two events. So these tell turns apart.
    first_id: i64,
    last_id: i64,
}

pub(crate) fn end(db: &Connection, name: &str) -> Result<LogEnd> {
    let end_of = |turn_row| turn_end(db, turn_row);
    let turns = turn_rows(db, name)?.into_iter().map(end_of);
    Ok(LogEnd(turns.collect::<Result<_>>()?))
}

fn turn_end(db: &Connection, turn_row: i64) -> Result<TurnEnd> {
    let sql =
        "SELECT count(*), coalesce(min(id), 0), coalesce(max(id), 0) FROM events WHERE turn = ?1";
    one_row(db, sql, [turn_row], |row| {
        let (count, first_id, last_id) = row.try_into()?;
        Ok(TurnEnd {
            count,
            first_id,
            last_id,
        })
    })
}

pub(super) fn turn_rows(db: &Connection, name: &str) -> Result<Vec<i64>> {
    let sql = "SELECT id FROM turns WHERE thread = ?1 ORDER BY id";
    rows(db, sql, [name], |row| row.get(0))
}

/// What the log has gained since it ended at `since`, and where it ends now.
pub(crate) fn export(db: &Connection, name: &str, since: &LogEnd) -> Result<(LogPiece, LogEnd)> {
    let mut piece = LogPiece::default();
    let mut end = LogEnd::default();
    for (position, turn_row) in turn_rows(db, name)?.into_iter().enumerate() {
        let now = turn_end(db, turn_row)?;
        end.0.push(now);
        let start = match since.0.get(position) {
            Some(then) if *then == now => continue,
            Some(then) if then.first_id == now.first_id => *then,
            _ => TurnEnd::default(),
        };
        let sql = "SELECT event FROM events WHERE turn = ?1 AND id > ?2 ORDER BY id";
        let events = rows(db, sql, (turn_row, start.last_id), |row| row.get(0))?;
        let offset = start.count;
        piece.0.insert(position, TurnPiece { offset, events });
    }
    Ok((piece, end))
}

/// The events that the journal has already keep their ids, so that a reader who follows the log sees only what is new.
pub(crate) fn import(db: &Connection, name: &str, piece: &LogPiece) -> Result<()> {
    for (position, turn_row) in turn_rows(db, name)?.into_iter().enumerate() {
        if let Some(turn) = piece.0.get(&position) {
            write_events(db, turn_row, turn.offset, &turn.events)?;
        }
    }
    Ok(())
}

pub(super) fn write_events(
    db: &Connection,
    turn_row: i64,
    offset: u32,
    events: &[String],
) -> Result<()> {
    let sql = "SELECT id, event FROM events WHERE turn = ?1 ORDER BY id LIMIT -1 OFFSET ?2";
    let stored: Vec<(i64, String)> = rows(db, sql, (turn_row, offset), |row| row.try_into())?;
    let pairs = stored.iter().zip(events);
    let kept = pairs.take_while(|((_, old), new)| old == *new).count();
    if let Some((first_other, _)) = stored.get(kept) {
        let sql = "DELETE FROM events WHERE turn = ?1 AND id >= ?2";
        execute(db, sql, (turn_row, first_other))?;
    }
    for event in &events[kept..] {
        let sql = "INSERT INTO events (id, turn, event) VALUES (?1, ?2, ?3)";
        execute(db, sql, (next_sequence(db)?, turn_row, event))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn journal() -> Connection {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(include_str!("../schema.sql")).unwrap();
        execute(&db, "INSERT INTO threads (name) VALUES ('a')", []).unwrap();
        db
    }

    fn set_turn_count(db: &Connection, count: usize) {
        let turn_rows = turn_rows(db, "a").unwrap();
        for turn_row in turn_rows.iter().skip(count) {
            execute(db, "DELETE FROM events WHERE turn = ?1", [turn_row]).unwrap();
            execute(db, "DELETE FROM turns WHERE id = ?1", [turn_row]).unwrap();
        }
        for position in turn_rows.len()..count {
            let sql = "INSERT INTO turns (thread, key, prompt, images, state) VALUES ('a', ?1, '', '[]', 'running')";
            execute(db, sql, [position.to_string()]).unwrap();
        }
    }

    fn whole_log(db: &Connection) -> String {
        serde_json::to_string(&export(db, "a", &LogEnd::default()).unwrap().0).unwrap()
    }

    #[test]
    fn each_event_travels_once_and_the_logs_agree_however_turns_come_and_go_and_pieces_are_joined()
    {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (sender, reader) = (journal(), journal());
            let (mut sent_until, mut unread) = (LogEnd::default(), LogPiece::default());
            let mut sent = std::collections::HashSet::new();
            for step in 0..200 {
                let turn_rows = turn_rows(&sender, "a").unwrap();
                match (random.u8(..6), turn_rows.last()) {
                    (0, _) | (_, None) => set_turn_count(&sender, random.usize(..4)),
                    (1..4, Some(turn_row)) => {
                        let sql = "INSERT INTO events (id, turn, event) VALUES (?1, ?2, ?3)";
                        let id = next_sequence(&sender).unwrap();
                        execute(&sender, sql, (id, turn_row, step.to_string())).unwrap();
                    }
                    _ => {
                        let (piece, log_end) = export(&sender, "a", &sent_until).unwrap();
                        assert!(log_end.0 == end(&sender, "a").unwrap().0, "seed {seed}");
                        sent_until = log_end;
                        for event in piece.0.values().flat_map(|turn| &turn.events) {
                            assert!(sent.insert(event.clone()), "seed {seed}");
                        }
                        unread.append(piece);
                        if random.bool() {
                            set_turn_count(&reader, turn_rows.len());
                            import(&reader, "a", &std::mem::take(&mut unread)).unwrap();
                            assert_eq!(whole_log(&reader), whole_log(&sender), "seed {seed}");
                        }
                    }
                }
            }
        }
    }
}
