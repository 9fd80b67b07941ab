//! Each distinct name once, under a number.

use std::rc::Rc;

use anyhow::{Result, ensure};

use crate::HashMap;

const MOST_TEXT_BYTES: usize = 256 << 20;

pub(crate) struct Names {
    what: &'static str,
    most: usize,
    texts: Vec<Rc<str>>,
    numbers: HashMap<Rc<str>, u32>,
    text_bytes: usize,
}

impl Names {
    /// The number of the empty name.
    pub(crate) const NONE: u32 = 0;

    /// For at most `most` names, which errors call `what`.
    pub(crate) fn new(what: &'static str, most: usize) -> Self {
        Self { what, most, texts: vec!["".into()], numbers: HashMap::default(), text_bytes: 0 }
    }

    pub(crate) fn find(&self, text: &str) -> Option<u32> {
        if text.is_empty() { Some(Self::NONE) } else { self.numbers.get(text).copied() }
    }

    pub(crate) fn number(&mut self, text: &str) -> Result<u32> {
        if let Some(number) = self.find(text) {
            return Ok(number);
        }
        let Self { what, most, .. } = *self;
        self.text_bytes += text.len();
        ensure!(self.texts.len() <= most, "more than {most} {what}");
        ensure!(self.text_bytes <= MOST_TEXT_BYTES, "more than {} MiB of {what}", MOST_TEXT_BYTES >> 20);
        let (text, number) = (Rc::<str>::from(text), self.texts.len() as u32);
        self.texts.push(text.clone());
        self.numbers.insert(text, number);
        Ok(number)
    }

    /// By number.
    pub(crate) fn texts(&self) -> &[Rc<str>] {
        &self.texts
    }
}
