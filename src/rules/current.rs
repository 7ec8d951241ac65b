//! The rules that a process should be using now.

use std::sync::{Arc, PoisonError, RwLock};

use crate::topology::Topology;

/// A reload replaces them, and each user takes the new ones up when it is between two pieces of work.
#[derive(Clone)]
pub struct CurrentRules(Arc<RwLock<Arc<Topology>>>);

impl CurrentRules {
    pub fn new(topology: Arc<Topology>) -> Self {
        Self(Arc::new(RwLock::new(topology)))
    }

    pub fn get(&self) -> Arc<Topology> {
        Arc::clone(&self.0.read().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn replace(&self, topology: Arc<Topology>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = topology;
    }
}
