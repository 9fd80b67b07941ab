//! The pickle's stack and memo.
//!
//! A pickler fills a container while it lies on the stack where it was begun. So it is *open* until it moves into
//! another, and open containers end in the reverse order of their beginnings.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::opcodes::{Kind, Opcode};
use super::{Dict, Place, Value, Values, Wanted, check_depth, corrupt};

/// In the memo: a container that is open and has not been recalled, or whose contents were handed over.
const ABSENT: u32 = u32::MAX;
/// In the memo: a number, which no pickler puts there, or [`Value::Other`].
const NO_OBJECT: u32 = u32::MAX - 1;

#[derive(Clone, Copy)]
enum Role {
    Plain,
    Histories,
    /// With the place of its latest entry.
    History(Place),
}

struct Open {
    kind: Kind,
    role: Role,
    /// Its place on the stack.
    height: usize,
    /// Where its items begin in `items`.
    start: usize,
    /// Until it is remembered, the memo's length when it was begun. So these never fall, from one to the next.
    memo_place: usize,
    is_remembered: bool,
}

impl Open {
    /// Whether the memo has a place for it, and none of it has been handed over.
    fn can_be_recalled(&self) -> bool {
        self.is_remembered && !matches!(self.role, Role::History(Place { entry: 1.., .. }))
    }
}

pub(super) struct Machine<F> {
    take_entry: F,
    values: Values,
    /// The wanted keys are the first so many objects.
    keys: u64,
    histories_key: Value,
    stack: Vec<Value>,
    /// Heights of the stack, rising.
    marks: Vec<usize>,
    /// One for each [`Value::Open`] on the stack, in order.
    open: Vec<Open>,
    /// Those of the open containers, end to end.
    items: Vec<Value>,
    /// Indexes of objects. A snapshot has four places here for each event.
    memo: Vec<u32>,
}

impl<F: FnMut(Dict<'_>, Place) -> Result<()>> Machine<F> {
    pub(super) fn new(wanted: &Wanted<'_>, take_entry: F) -> Self {
        let mut values = Values::default();
        wanted.keys.iter().for_each(|key| _ = values.add_text(key.as_bytes()));
        let (keys, histories_key) = (wanted.keys.len() as u64, values.add_text(wanted.histories.as_bytes()));
        let (stack, marks, open, items, memo) = Default::default();
        Self { take_entry, values, keys, histories_key, stack, marks, open, items, memo }
    }

    pub(super) fn held_bytes(&self) -> usize {
        let on_stack = size_of_val(&*self.stack) + size_of_val(&*self.open) + size_of_val(&*self.items);
        self.values.held_bytes + size_of_val(&*self.memo) + on_stack
    }

    #[inline(always)]
    pub(super) fn apply(&mut self, opcode: Opcode<'_>) -> Result<()> {
        match opcode {
            Opcode::Nothing | Opcode::Stop => {}
            Opcode::Push(value) => self.stack.push(value),
            Opcode::Text(bytes) => self.stack.push(self.values.add_text(bytes)),
            Opcode::Begin(kind) => self.begin(kind)?,
            Opcode::Mark => {
                self.marks.push(self.stack.len());
                check_depth(self.marks.len())?;
            }
            Opcode::Fill(kind, count) => self.operands(count).and_then(|start| self.fill(kind, start))?,
            Opcode::Tuple(count) => self.operands(count).and_then(|start| self.tuple(start))?,
            Opcode::Remember(place) => self.remember(place)?,
            Opcode::Recall(place) => self.recall(place as usize)?,
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn recall(&mut self, place: usize) -> Result<()> {
        let value = match self.memo.get(place) {
            Some(&index @ ..NO_OBJECT) => Value::Object(index.into()),
            Some(&NO_OBJECT) => Value::Other,
            Some(&ABSENT) => self.recall_open(place)?,
            None => return Err(corrupt("it refers to nothing")),
        };
        self.stack.push(value);
        Ok(())
    }

    pub(super) fn stop(mut self) -> Result<(Values, Value)> {
        ensure!(self.stack.len() == 1 && self.marks.is_empty(), corrupt("it stops early"));
        self.close_from(0)?;
        Ok((self.values, self.stack[0]))
    }

    /// Where the last `count` values begin, or else those since the mark, which it removes.
    #[inline]
    fn operands(&mut self, count: Option<usize>) -> Result<usize> {
        let Some(count) = count else { return self.marks.pop().ok_or_else(|| corrupt("a mark is missing")) };
        let start = self.stack.len().checked_sub(count).filter(|start| Some(start) >= self.marks.last());
        start.ok_or_else(|| corrupt("a value is missing"))
    }

    #[inline]
    fn remember(&mut self, place: Option<u64>) -> Result<()> {
        let (next, top) = (self.memo.len(), self.operands(Some(1))?);
        ensure!(place.is_none_or(|place| place == next as u64), corrupt("its memo is out of order"));
        if let Some(open) = self.open.last_mut().filter(|open| open.height == top) {
            (open.memo_place, open.is_remembered) = (next, true);
        }
        self.memo.push(in_memo(self.stack[top]));
        Ok(())
    }

    /// A batch can have one container twice, as a stack has a frame. It must then be whole.
    #[cold]
    fn recall_open(&mut self, place: usize) -> Result<Value> {
        let at = self.open.partition_point(|open| open.memo_place <= place).checked_sub(1);
        let Some(at) = at.filter(|&at| self.open[at].memo_place == place && self.open[at].can_be_recalled())
        else {
            bail!("the pickle repeats its history, as no snapshot does")
        };
        let value = self.values.add_container(self.open[at].kind, &self.items[self.items_of(at)])?;
        self.memo[place] = in_memo(value);
        Ok(value)
    }

    fn items_of(&self, open: usize) -> Range<usize> {
        self.open[open].start..self.open.get(open + 1).map_or(self.items.len(), |next| next.start)
    }

    fn begin(&mut self, kind: Kind) -> Result<()> {
        let under = self.open.last().filter(|open| open.height + 1 == self.stack.len());
        let history = |history| Role::History(Place { history, entry: 0 });
        let role = match (kind, under) {
            (Kind::List, Some(&Open { role: Role::Histories, start, .. })) => {
                history(self.items.len() - start)
            }
            (Kind::List, Some(Open { role: Role::History(place), .. })) => history(place.history + 1),
            (Kind::List, _) if self.marks.len() <= 1 && self.stack.last() == Some(&self.histories_key) => {
                Role::Histories
            }
            // No dict is a key, so the one under this is whole. A history may be one batch, of any length.
            (Kind::Dict, Some(&Open { kind: Kind::Dict, height, .. })) => {
                if self.marks.last() == Some(&height)
                    && let [.., Open { role: Role::History(_), height: below, .. }, _] = self.open[..]
                    && below + 1 == height
                {
                    self.fill(Kind::List, height)?;
                }
                Role::Plain
            }
            _ => Role::Plain,
        };
        let (height, start) = (self.stack.len(), self.items.len());
        self.open.push(Open { kind, role, height, start, memo_place: self.memo.len(), is_remembered: false });
        self.stack.push(Value::Open);
        Ok(())
    }

    fn tuple(&mut self, start: usize) -> Result<()> {
        // A tuple shows itself only at its end, when its contents may have been handed over as something else's.
        let mut near = self.open.iter().rev().take_while(|open| open.height + 1 >= start);
        ensure!(
            near.all(|open| matches!(open.role, Role::Plain)),
            "it has a tuple where a snapshot has a list of histories or entries"
        );
        self.close_from(start)?;
        let tuple = self.values.add_container(Kind::List, &self.stack[start..])?;
        self.stack.truncate(start);
        self.stack.push(tuple);
        Ok(())
    }

    /// Moves the stack's values from `start` on into the container under them.
    fn fill(&mut self, kind: Kind, start: usize) -> Result<()> {
        let target = self.open.iter().rposition(|open| open.height < start);
        let Some(target) =
            target.filter(|&at| (self.open[at].kind, self.open[at].height + 1) == (kind, start))
        else {
            return Err(corrupt("it adds items to the wrong kind of value"));
        };
        let Open { memo_place, is_remembered, role, .. } = self.open[target];
        ensure!(!is_remembered || self.memo[memo_place] == ABSENT, "the pickle has a value inside itself");
        if let Role::History(place) = role {
            self.open[target].role = Role::History(self.hand_over(target + 1, start, place)?);
        } else if kind == Kind::List {
            self.close_from(start)?;
            self.items.extend_from_slice(&self.stack[start..]);
        } else {
            self.close_from(start)?;
            self.add_pairs(self.open[target].start, start)?;
        }
        self.stack.truncate(start);
        Ok(())
    }

    /// Adds those on the stack from `start` on to the dict whose items begin at `first_item`.
    fn add_pairs(&mut self, first_item: usize, start: usize) -> Result<()> {
        let (pairs, []) = self.stack[start..].as_chunks() else { return Err(corrupt("a key has no value")) };
        for &[key, value] in pairs {
            if matches!(key, Value::Object(index) if index < self.keys) {
                match self.items[first_item..].as_chunks_mut::<2>().0.iter_mut().find(|old| old[0] == key) {
                    Some(old) => old[1] = value,
                    None => self.items.extend([key, value]),
                }
            }
        }
        Ok(())
    }

    /// Hands over the stack's values from `start` on, whose open containers begin at `first_open`.
    fn hand_over(&mut self, first_open: usize, start: usize, mut place: Place) -> Result<Place> {
        let mut next_open = first_open;
        for &value in &self.stack[start..] {
            let mut entry = self.values.dict(value);
            if value == Value::Open {
                if self.open[next_open].kind == Kind::Dict {
                    entry.items = &self.items[self.items_of(next_open)];
                }
                next_open += 1;
            }
            place.entry = place.entry.saturating_add(1);
            (self.take_entry)(entry, place)?;
        }
        self.items.truncate(self.open.get(first_open).map_or(usize::MAX, |first| first.start));
        self.open.truncate(first_open);
        Ok(place)
    }

    /// Ends the open containers that lie on the stack from `start` on.
    fn close_from(&mut self, start: usize) -> Result<()> {
        while let Some(open) = self.open.pop_if(|open| open.height >= start) {
            let value = self.values.add_container(open.kind, &self.items[open.start..])?;
            self.items.truncate(open.start);
            self.stack[open.height] = value;
            if open.can_be_recalled() {
                self.memo[open.memo_place] = in_memo(value);
            }
        }
        Ok(())
    }
}

fn in_memo(value: Value) -> u32 {
    match value {
        Value::Object(index) => index as u32,
        Value::Open => ABSENT,
        Value::Number(_) | Value::Other => NO_OBJECT,
    }
}
