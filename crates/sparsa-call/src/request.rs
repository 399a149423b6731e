//! Requests for calls, and the cache of planned calls in their first pattern.

use std::sync::Arc;

use sparsa_base::cache::{Scale, Weigh};
use sparsa_base::error::{Result, named};
use sparsa_base::executor::Context;
use sparsa_base::pattern::{Held, Pattern};
use sparsa_base::structure::{Operand, Structure};
use sparsa_core::ops::Planned;

use crate::argument::Argument;
use crate::call::{Call, Node, Source};
use crate::declaration::Operation;
use crate::recent;

/// A [`Planned`] operation in a pattern's cache, where it must not keep its operands' patterns alive.
#[derive(Clone)]
struct Cached {
    /// A sparse result is replaced here by a dense one of its batch shape.
    planned: Planned,
    /// The pattern and the dense shape of a sparse result.
    sparse: Option<(Held, Vec<usize>)>,
}

impl Cached {
    fn new(mut planned: Planned, patterns: &[&Pattern]) -> Self {
        let Operand::Sparse(Structure { pattern, batch, dense }) = planned.result else {
            return Self { planned, sparse: None };
        };
        planned.result = Operand::Dense(batch);
        Self { planned, sparse: Some((Held::new(&pattern, patterns), dense)) }
    }

    fn planned(self) -> Option<Planned> {
        let Some((held, dense)) = self.sparse else { return Some(self.planned) };
        let structure =
            Structure { pattern: held.get()?, batch: self.planned.result.shape(), dense };
        Some(Planned { result: Operand::Sparse(structure), ..self.planned })
    }
}

impl Weigh for Cached {
    fn weigh(&self, scale: &mut Scale) {
        self.planned.program.weigh(scale);
        self.sparse.iter().for_each(|sparse| sparse.0.weigh(scale));
    }
}

/// An operation with its operands and arguments. Finding its call in the cache is quick; planning it may
/// not be.
#[derive(Debug)]
pub struct CallRequest {
    operation: &'static Operation,
    arguments: Vec<Argument>,
    operands: Vec<Operand>,
    /// The cache key of the shapes and arguments. A request with an array argument is not cached.
    key: Option<Vec<usize>>,
}

impl CallRequest {
    /// Masks are the last `operands`. The `arguments` come from the operation's binder.
    pub fn new(
        operation: &'static Operation,
        operands: Vec<Operand>,
        arguments: Vec<Argument>,
    ) -> Self {
        let mut key = Vec::with_capacity(24);
        // `usize::MAX` sets this key apart from those that planners use under the same name.
        key.extend([usize::MAX, operands.len()]);
        for operand in &operands {
            let (batch, dense) = match operand {
                Operand::Dense(shape) => (None, shape),
                Operand::Sparse(structure) => (Some(&structure.batch), &structure.dense),
            };
            key.extend([batch.map_or(usize::MAX, Vec::len), dense.len()]);
            key.extend(batch.into_iter().flatten().chain(dense));
        }
        let key = arguments.iter().try_for_each(|argument| argument.key(&mut key)).map(|()| key);
        Self { operation, arguments, operands, key }
    }

    fn patterns(&self) -> Vec<&Pattern> {
        self.operands.iter().filter_map(Operand::pattern).collect()
    }

    fn into_call(self, planned: Planned) -> Call {
        let Self { operation, arguments, operands, .. } = self;
        Call(Arc::new(Node::Planned(Source::Operation { operation, arguments, operands }, planned)))
    }

    /// The call if it is cached, and otherwise the request again.
    pub fn cached(self) -> Result<Call, Box<Self>> {
        let find = || {
            let patterns = self.patterns();
            let (name, key) = (self.operation.name, self.key.as_ref()?);
            let Some((owner, others)) = patterns.split_first() else {
                return recent::find(name, key);
            };
            owner.find::<Cached>(name, key, others)?.planned()
        };
        match find() {
            Some(planned) => Ok(self.into_call(planned)),
            None => Err(Box::new(self)),
        }
    }

    /// Plans the call, and caches it.
    pub fn plan(self, ctx: &Context) -> Result<Call> {
        let &Operation { name, properties, plan, .. } = self.operation;
        let plan = || plan(ctx, &self.operands, &self.arguments);
        let planned = if properties.keeps_error_name { plan() } else { named(name, plan) }?;
        let patterns = self.patterns();
        let skips_cache =
            properties.skips_cache_for_scalars && planned.result == Operand::Dense(Vec::new());
        let key = self.key.as_ref().filter(|_| !skips_cache);
        match (key, patterns.split_first()) {
            (Some(key), Some((owner, others))) => {
                owner.insert(name, key, others, Cached::new(planned.clone(), &patterns));
            }
            (Some(key), None) if properties.takes_indices => recent::keep(name, key, &planned),
            _ => {}
        }
        Ok(self.into_call(planned))
    }

    /// The call, from the cache if it is there.
    pub fn call(self, ctx: &Context) -> Result<Call> {
        self.cached().or_else(|request| request.plan(ctx))
    }
}
