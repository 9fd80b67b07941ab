//! The values that a pickle has finished, with equal ones kept once.
//!
//! They live in one table and refer to each other by index. So a reference through the memo copies nothing, and
//! neither reading nor dropping recurses.

use std::borrow::Cow;
use std::cell::Cell;
use std::hash::{BuildHasher, Hash, Hasher};

use anyhow::{Context, Result, bail};
use hashbrown::HashTable;

use super::check_depth;
use super::opcodes::Kind;

/// A place in the index, and what the system's allocator adds to a list or a text.
const OVERHEAD_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    /// Something that no snapshot's meaning rests on: `None`, a boolean, a float, bytes or a huge number.
    Other,
    Number(u64),
    /// An index of [`Values`]. It is as wide as a number, so that a value passes in two registers.
    Object(u64),
    /// A container that may still be filled. Only the machine's stack has these.
    Open,
}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(match *self {
            Self::Other | Self::Open => 0,
            Self::Number(number) => 1 << 64 | u128::from(number),
            Self::Object(index) => 2 << 64 | u128::from(index),
        });
    }
}

enum Object {
    /// In a dict, keys and values by turns.
    Container {
        kind: Kind,
        depth: u8,
        items: Box<[Value]>,
    },
    Text(Box<str>),
}

#[derive(Default)]
pub(crate) struct Values {
    /// Each with its hash.
    objects: Vec<(Object, u64)>,
    index: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    pub(super) held_bytes: usize,
    /// How many more items of lists may be visited. Through the memo, a small file can repeat a long list.
    visits_left: Cell<usize>,
}

/// It is empty for a value of any other kind.
#[derive(Clone, Copy)]
pub(crate) struct Dict<'a> {
    pub values: &'a Values,
    pub(super) items: &'a [Value],
}

impl Values {
    pub(super) fn add_text(&mut self, bytes: &[u8]) -> Value {
        let hash = self.hasher.hash_one(bytes);
        let known =
            self.find(hash, |object| matches!(object, Object::Text(text) if text.as_bytes() == bytes));
        known.unwrap_or_else(|| match String::from_utf8_lossy(bytes) {
            Cow::Borrowed(text) => {
                self.held_bytes += text.len();
                self.insert(hash, Object::Text(text.into()))
            }
            Cow::Owned(mended) => self.add_text(mended.as_bytes()),
        })
    }

    pub(super) fn add_container(&mut self, kind: Kind, items: &[Value]) -> Result<Value> {
        if kind == Kind::List {
            *self.visits_left.get_mut() += 2 * items.len();
        }
        let hash = self.hasher.hash_one((kind, items));
        if let Some(known) = self.find(hash, |object| object.items(kind) == Some(items)) {
            return Ok(known);
        }
        let depth_of = |&item| match self.object(item) {
            Some(Object::Container { depth, .. }) => depth + 1,
            _ => 1,
        };
        let depth = items.iter().map(depth_of).max().unwrap_or(0);
        check_depth(depth.into())?;
        self.held_bytes += size_of_val(items);
        Ok(self.insert(hash, Object::Container { kind, depth, items: items.into() }))
    }

    fn find(&self, hash: u64, is_equal: impl Fn(&Object) -> bool) -> Option<Value> {
        let index = self.index.find(hash, |&index| is_equal(&self.objects[index as usize].0))?;
        Some(Value::Object((*index).into()))
    }

    fn insert(&mut self, hash: u64, object: Object) -> Value {
        let index = self.objects.len() as u32;
        self.held_bytes += size_of::<(Object, u64)>() + OVERHEAD_BYTES;
        self.objects.push((object, hash));
        self.index.insert_unique(hash, index, |&index| self.objects[index as usize].1);
        Value::Object(index.into())
    }

    #[inline]
    fn object(&self, value: Value) -> Option<&Object> {
        if let Value::Object(index) = value { Some(&self.objects[index as usize].0) } else { None }
    }

    #[inline]
    fn text(&self, value: Value) -> Option<&str> {
        if let Object::Text(text) = self.object(value)? { Some(text) } else { None }
    }

    fn items(&self, kind: Kind, value: Value) -> Option<&[Value]> {
        self.object(value)?.items(kind)
    }

    pub(crate) fn dict(&self, value: Value) -> Dict<'_> {
        Dict { values: self, items: self.items(Kind::Dict, value).unwrap_or_default() }
    }

    pub(crate) fn is_list(&self, value: Value) -> bool {
        self.items(Kind::List, value).is_some()
    }

    pub(crate) fn list(&self, value: Value) -> Result<&[Value]> {
        let Some(items) = self.items(Kind::List, value) else {
            bail!("it has something else where a snapshot has a list")
        };
        let left = self.visits_left.get().checked_sub(items.len());
        self.visits_left.set(left.context("the pickle repeats its lists, as no snapshot does")?);
        Ok(items)
    }
}

impl Object {
    fn items(&self, wanted: Kind) -> Option<&[Value]> {
        match self {
            Self::Container { kind, items, .. } if *kind == wanted => Some(items),
            _ => None,
        }
    }
}

impl<'a> Dict<'a> {
    #[inline(always)]
    pub(crate) fn get(self, key: &str) -> Option<Value> {
        let (pairs, _) = self.items.as_chunks();
        pairs.iter().find_map(|&[name, value]| (self.values.text(name) == Some(key)).then_some(value))
    }

    #[inline(always)]
    pub(crate) fn number(self, key: &str) -> Result<u64> {
        let Some(Value::Number(number)) = self.get(key) else { bail!("it has no number {key:?}") };
        Ok(number)
    }

    #[inline(always)]
    pub(crate) fn text(self, key: &str) -> Result<&'a str> {
        let text = self.get(key).and_then(|value| self.values.text(value));
        text.with_context(|| format!("it has no text {key:?}"))
    }
}
