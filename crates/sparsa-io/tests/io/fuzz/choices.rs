//! Bytes as a series of choices.

/// Numbers at which an integer type ends.
const EDGES: [i64; 8] =
    [-1, i64::MIN, 1 << 31, (1 << 32) - 1, 1 << 32, 1 << 62, i64::MAX - 1, i64::MAX];

/// Once the bytes run out, each counts as zero.
pub struct Choices<'a>(pub &'a [u8]);

impl Choices<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, count: usize) -> usize {
        usize::from(self.byte()) % count
    }

    pub fn one_of<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// Mostly a number below `usual`, and sometimes `usual` itself or the end of a type.
    pub fn number(&mut self, usual: usize) -> i64 {
        match self.byte() {
            255 => self.one_of(&EDGES),
            254 => usual as i64,
            byte => (usize::from(byte) % usual.max(1)) as i64,
        }
    }
}
