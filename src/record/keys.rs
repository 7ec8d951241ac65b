//! A tree of the key paths that are worth a look, so that every other member is skipped after one table lookup.

const BUCKETS: usize = 256;

pub type NodeId = usize;
pub const ROOT: NodeId = 0;

/// Holds a `T` for each path. Keys match in any ASCII case, and a dot matches nesting or a literal dot.
#[derive(Debug)]
pub struct KeyTree<T> {
    nodes: Vec<Node<T>>,
}

#[derive(Debug, Default)]
pub struct Node<T> {
    pub data: T,
    /// Empty in a leaf.
    buckets: Vec<Vec<Edge>>,
}

#[derive(Clone, Debug)]
struct Edge {
    key: Box<[u8]>,
    to: NodeId,
}

impl<T: Default> KeyTree<T> {
    pub fn new() -> Self {
        Self { nodes: vec![Node::default()] }
    }

    /// The data at `path`, which is added if need be.
    pub fn entry(&mut self, path: &str) -> &mut T {
        // Each step is linked from every step above it: `c`, `b.c` and `a.b.c` can all be single keys.
        let mut above: Vec<(NodeId, usize)> = Vec::new();
        let (mut node, mut start) = (ROOT, 0);
        for segment in path.split('.') {
            above.push((node, start));
            let end = start + segment.len();
            node = self.nodes[node].child(segment.as_bytes()).unwrap_or_else(|| {
                let to = self.nodes.len();
                self.nodes.push(Node::default());
                for &(ancestor, from) in &above {
                    self.nodes[ancestor].link(&path.as_bytes()[from..end], to);
                }
                to
            });
            start = end + 1;
        }
        &mut self.nodes[node].data
    }

    #[inline]
    pub fn node(&self, id: NodeId) -> &Node<T> {
        &self.nodes[id]
    }
}

impl<T> Node<T> {
    pub fn is_leaf(&self) -> bool {
        self.buckets.is_empty()
    }

    #[inline(always)]
    pub fn child(&self, key: &[u8]) -> Option<NodeId> {
        let edges = self.buckets.get(bucket(key))?;
        edges.iter().find(|edge| edge.key.len() == key.len() && edge.matches(key)).map(|edge| edge.to)
    }

    fn link(&mut self, key: &[u8], to: NodeId) {
        self.buckets.resize(BUCKETS, Vec::new());
        self.buckets[bucket(key)].push(Edge { key: key.into(), to });
    }
}

impl Edge {
    #[inline]
    fn matches(&self, key: &[u8]) -> bool {
        *self.key == *key || self.key.eq_ignore_ascii_case(key)
    }
}

#[inline(always)]
fn bucket(key: &[u8]) -> usize {
    let (Some(first), Some(last)) = (key.first(), key.last()) else { return 0 };
    (key.len() * 67 + usize::from(first | 0x20) * 9 + usize::from(last | 0x20)) % BUCKETS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dot_matches_nesting_or_a_literal_dot() {
        let mut tree = KeyTree::<u8>::new();
        *tree.entry("a.b.c") = 7;
        for keys in [&["a", "b", "c"][..], &["a.b", "c"], &["a", "B.c"], &["A.b.c"]] {
            let node = keys.iter().try_fold(ROOT, |node, key| tree.node(node).child(key.as_bytes()));
            assert_eq!(node.map(|node| tree.node(node).data), Some(7), "{keys:?}");
        }
        assert_eq!(tree.node(ROOT).child(b"b.c"), None);
    }
}
