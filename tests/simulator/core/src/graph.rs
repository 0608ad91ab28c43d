//! Capturing a stream's kernels into a graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::stream::{self, Work};
use crate::{Handle, INVALID_HANDLE, Outcome, require, state};

pub(crate) type Node = Arc<dyn Fn() + Send + Sync>;

#[derive(Default)]
pub(crate) struct Tables {
    /// By stream.
    capturing: BTreeMap<Handle, Vec<Node>>,
    graphs: BTreeMap<Handle, Vec<Node>>,
}

/// Makes a stream collect its kernels in place of running them.
pub fn begin_capture(stream: Handle) -> Outcome {
    let (stream, _) = stream::resolve(stream)?;
    require(
        state().graphs.capturing.insert(stream, Vec::new()).is_none(),
        "a stream is captured twice",
    )
}

/// Whether a stream does that.
pub fn is_capturing(stream: Handle) -> Outcome<bool> {
    stream::resolve(stream).map(|(stream, _)| state().graphs.capturing.contains_key(&stream))
}

/// Returns the graph, which is also its own instance.
pub fn end_capture(stream: Handle) -> Outcome<Handle> {
    let (stream, mut state) = (stream::resolve(stream)?.0, state());
    let (nodes, graph) =
        (state.graphs.capturing.remove(&stream).ok_or(INVALID_HANDLE)?, state.new_handle());
    state.graphs.graphs.insert(graph, nodes);
    Ok(graph)
}

/// Queues a graph's kernels.
pub fn launch(graph: Handle, stream: Handle) -> Outcome {
    let (stream, _) = stream::resolve(stream)?;
    let nodes = state().graphs.graphs.get(&graph).cloned().ok_or(INVALID_HANDLE)?;
    for node in nodes {
        add_or_enqueue(stream, node);
    }
    Ok(())
}

pub(crate) fn add_or_enqueue(stream: Handle, kernel: Node) {
    if let Some(nodes) = state().graphs.capturing.get_mut(&stream) {
        return nodes.push(kernel);
    }
    stream::enqueue(stream, Work { is_kernel: true, run: Box::new(move || kernel()) });
}

/// A real driver would spoil the graph.
pub(crate) fn require_no_capture() -> Outcome {
    let is_capturing = !state().graphs.capturing.is_empty();
    require(!is_capturing, "the device was waited for or read while a stream was being captured")
}
