//! The floating-point mode of a thread: its rounding, its traps and its treatment of subnormals.
//!
//! A host may call with any mode. XLA flushes subnormals to zero, and a thread inherits the mode of
//! the one that started it. So every entry point, and every task on another thread, sets IEEE 754's
//! default for as long as it runs.
#![allow(unsafe_code)]

use std::marker::PhantomData;

/// A guard that sets this thread to the default mode, and restores the previous mode when dropped.
#[must_use = "the mode is restored when this is dropped"]
#[derive(Debug)]
pub struct DefaultFloatMode {
    /// The thread's previous mode, unless that was the default.
    saved: Option<register::Word>,
    on_this_thread: PhantomData<*const ()>,
}

impl DefaultFloatMode {
    /// Costs one read of a register if the mode is the default already.
    #[inline]
    pub fn enter() -> Self {
        let saved = Some(register::read()).filter(|&own| register::default_of(own) != own);
        if let Some(own) = saved {
            register::write(register::default_of(own));
        }
        Self { saved, on_this_thread: PhantomData }
    }
}

impl Drop for DefaultFloatMode {
    #[inline]
    fn drop(&mut self) {
        if let Some(own) = self.saved {
            register::write(own);
        }
    }
}

/// The control register of x86-64, MXCSR.
#[cfg(all(target_arch = "x86_64", not(miri)))]
mod register {
    use std::arch::asm;

    pub type Word = u32;

    /// The low six bits record past exceptions, and are no part of the mode.
    pub fn default_of(word: Word) -> Word {
        word & 0x3f | 0x1f80
    }

    #[inline]
    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: it stores four bytes to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    #[inline]
    pub fn write(word: Word) {
        // SAFETY: the word is the default, which Rust assumes, or the one that the caller came with.
        // The block counts as touching all memory, so no load or store moves across it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

/// The control register of AArch64, FPCR.
#[cfg(all(target_arch = "aarch64", not(miri)))]
mod register {
    use std::arch::asm;

    pub type Word = u64;

    pub fn default_of(_: Word) -> Word {
        0
    }

    #[inline]
    pub fn read() -> Word {
        let word;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    #[inline]
    pub fn write(word: Word) {
        // SAFETY: the word is the default, which Rust assumes, or the one that the caller came with.
        // The block counts as touching all memory, so no load or store moves across it.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

/// On other architectures the mode is left unchanged.
#[cfg(any(miri, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod register {
    pub type Word = u8;

    pub fn default_of(word: Word) -> Word {
        word
    }

    pub fn read() -> Word {
        0
    }

    pub fn write(_: Word) {}
}
