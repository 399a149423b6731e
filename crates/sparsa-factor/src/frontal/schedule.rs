//! Runs the tasks of a tree on threads, each as soon as its dependencies have finished.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use faer::Par;

use crate::analysis::Task;
use crate::columns::NONE;
use crate::control::{Abandon, Control, Result};
use crate::memory::{reserve, reserved};
use crate::number::Number;

/// A mailbox for each task, through which tasks pass messages.
struct Mail<M>(Vec<Mutex<Option<M>>>);

impl<M> Mail<M> {
    fn new(tasks: &[Task]) -> Self {
        Self(tasks.iter().map(|_| Mutex::new(None)).collect())
    }

    fn swap(&self, task: usize, message: Option<M>) -> Option<M> {
        std::mem::replace(&mut self.0[task].lock().unwrap_or_else(PoisonError::into_inner), message)
    }
}

/// An array that tasks write and later tasks read. Its elements are stored as atomic words.
pub(super) struct Shared<T>(Vec<AtomicU64>, PhantomData<T>);

impl<T: Number> Shared<T> {
    const WORDS: usize = size_of::<T>().div_ceil(8);

    pub fn new(len: usize) -> Result<Self> {
        let mut words = reserved(len * Self::WORDS)?;
        words.resize_with(len * Self::WORDS, AtomicU64::default);
        Ok(Self(words, PhantomData))
    }

    #[inline(always)]
    pub fn get(&self, place: usize) -> T {
        let mut words = [0; 2];
        (0..Self::WORDS)
            .for_each(|k| words[k] = self.0[place * Self::WORDS + k].load(Ordering::Relaxed));
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&words)[..size_of::<T>()])
    }

    #[inline(always)]
    pub fn set(&self, place: usize, value: T) {
        let mut words = [0u64; 2];
        bytemuck::bytes_of_mut(&mut words)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&value));
        (0..Self::WORDS)
            .for_each(|k| self.0[place * Self::WORDS + k].store(words[k], Ordering::Relaxed));
    }
}

/// The parallelism of a task's dense products: all threads, once the tree alone no longer keeps
/// them busy.
pub(super) fn parallelism(task: &Task, control: Control) -> Par {
    if task.share * control.threads as f64 > 1.4 { control.parallelism() } else { Par::Seq }
}

/// Runs the tasks from the leaves up. `body` gets a task and its children's concatenated messages,
/// and returns its result and its own messages.
pub(super) fn upward<M: Send, R: Send>(
    tasks: &[Task],
    control: Control,
    body: &(dyn Fn(usize, Vec<M>) -> Result<(R, Vec<M>)> + Sync),
) -> Result<Vec<R>> {
    let (mail, results, failure) = (Mail::new(tasks), Mail::new(tasks), OnceLock::new());
    let waiting: Vec<_> = tasks.iter().map(|task| AtomicUsize::new(task.children.len())).collect();
    let climb = |mut task: usize| {
        while failure.get().is_none() {
            let mut given = tasks[task].children.iter().filter_map(|&child| mail.swap(child, None));
            let joined = given.try_fold(Vec::new(), |mut all, mut own: Vec<M>| {
                reserve(&mut all, own.len()).map(|()| all.append(&mut own)).map(|()| all)
            });
            match joined.and_then(|given| body(task, given)) {
                Ok((result, message)) => {
                    drop((results.swap(task, Some(result)), mail.swap(task, Some(message))))
                }
                Err(error) => drop(failure.set(error)),
            }
            task = tasks[task].parent;
            if task == NONE || waiting[task].fetch_sub(1, Ordering::AcqRel) > 1 {
                break;
            }
        }
    };
    let leaves: Vec<_> = (0..tasks.len()).filter(|&task| tasks[task].children.is_empty()).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some(&leaf) = leaves.get(next.fetch_add(1, Ordering::Relaxed)) {
            climb(leaf);
        }
    };
    control.share(leaves.len(), &work);
    match failure.into_inner() {
        Some(failure) => Err(failure),
        None => Ok((0..tasks.len()).filter_map(|task| results.swap(task, None)).collect()),
    }
}

/// Runs the tasks from the roots down. `body` gets a task and its parent's message, and returns its
/// own message.
pub(super) fn downward<M: Send + Clone>(
    tasks: &[Task],
    control: Control,
    body: &(dyn Fn(usize, Option<M>) -> Result<M> + Sync),
) -> Result<()> {
    let (failure, left) = (OnceLock::new(), AtomicUsize::new(tasks.len()));
    let roots = (0..tasks.len()).filter(|&task| tasks[task].parent == NONE);
    let queue = Mutex::new(roots.map(|task| (task, None)).collect::<Vec<_>>());
    let ready = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    // A thread that waits here cannot help with a dense product, so the tasks with parallel
    // products first run alone.
    let work = |is_alone: bool| {
        let _guard = Abandon(&failure);
        while left.load(Ordering::Acquire) > 0 && failure.get().is_none() {
            let mut waiting = ready();
            let next = waiting
                .iter()
                .rposition(|next| !is_alone || parallelism(&tasks[next.0], control) != Par::Seq);
            let Some((task, message)) = next.map(|next| waiting.remove(next)) else {
                drop(waiting);
                if is_alone {
                    return;
                }
                std::thread::yield_now();
                continue;
            };
            drop(waiting);
            match body(task, message) {
                Ok(message) => ready().extend(
                    tasks[task].children.iter().map(|&child| (child, Some(message.clone()))),
                ),
                Err(error) => drop(failure.set(error)),
            }
            left.fetch_sub(1, Ordering::AcqRel);
        }
    };
    work(true);
    control.share(tasks.len(), &|| work(false));
    failure.into_inner().map_or(Ok(()), Err)
}
