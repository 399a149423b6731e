//! The examples do what they say.

// Each example has a `main`, and its own copy of the module that they share.
#![allow(dead_code, clippy::duplicate_mod)]

#[path = "../../../examples/gat.rs"]
mod gat;
#[path = "../../../examples/gcn.rs"]
mod gcn;
#[path = "../../../examples/scenarios.rs"]
mod scenarios;

use std::io::Write;

use gcn::graph::{Fallible, Graph};

#[test]
fn the_five_scenarios_give_their_answers() -> sparsa::Result<()> {
    scenarios::main()
}

/// Guessing would be right a quarter of the time.
#[test]
fn graph_networks_learn_the_generated_graph() -> sparsa::Result<()> {
    assert!(gcn::train(&Graph::generate()?, 0, true)? > 0.9);
    assert!(gat::train(&gat::graph::Graph::generate()?, 0, 40)? > 0.8);
    Ok(())
}

/// The same model in PyTorch gets 0.815, with a standard deviation of 0.008 between seeds.
#[test]
fn the_convolutional_network_reaches_its_accuracy_on_cora() -> Fallible<()> {
    let Some(data) = std::env::var_os("SPARSA_DATA") else {
        // Written past the test harness, which hides what a passing test prints.
        return Ok(writeln!(
            std::io::stderr(),
            "skipped training on Cora: SPARSA_DATA is not set"
        )?);
    };
    let cora = Graph::load(&std::path::Path::new(&data).join("graphs/cora"))?;
    assert!((gcn::train(&cora, 0, false)? - 0.815).abs() < 3.0 * 0.008);
    Ok(())
}
