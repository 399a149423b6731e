//! Residuals on real matrices, from the folder that `SPARSA_DATA` names.

use std::io::Write;
use std::path::Path;

use sparsa_base::element::Complex64 as C;
use sparsa_base::{Context, DType};
use sparsa_linalg::{Method, Stopping};

use crate::matrix::Matrix;

fn load(name: &str) -> Option<Matrix> {
    let Some(folder) = std::env::var_os("SPARSA_DATA") else {
        // The harness hides what `eprintln!` prints in a test that passes.
        let note = format!("skipped {name}: SPARSA_DATA is not set\n");
        std::io::stderr().write_all(note.as_bytes()).unwrap();
        return None;
    };
    let path = Path::new(&folder).join(format!("matrices/{name}.mtx.gz"));
    let sparsa_io::Loaded { structure, dtype, values } =
        sparsa_io::load(&Context::default(), &path).unwrap();
    let values = match dtype {
        DType::C128 => values.as_slice().to_vec(),
        _ => values.as_slice::<f64>().iter().map(C::from).collect(),
    };
    Some(Matrix { pattern: structure.pattern, values, dtype })
}

#[test]
fn positive_definite_matrices_are_solved_and_inverted() {
    for name in ["bcsstk18", "s1rmq4m1"] {
        let Some(matrix) = load(name) else { return };
        let solver = matrix.solver(Method::Cholesky).unwrap();
        assert!(matrix.backward_error(&solver, 1) < 1e-14, "{name}");
        let diagonal = matrix.identity_diagonal(&solver);
        assert!(diagonal.iter().all(|one| (one - 1.0).norm() < 1e-8), "{name}");
    }
}

#[test]
fn an_unsymmetric_matrix_is_solved() {
    let Some(matrix) = load("memplus") else { return };
    assert!(matrix.backward_error(&matrix.solver(Method::Auto).unwrap(), 1) < 1e-13);
}

#[test]
fn graphs_are_singular_and_are_solved_by_iteration_once_shifted() {
    let stopping = Stopping::default();
    for (name, method) in
        [("email-Enron", Method::Cg(stopping)), ("soc-Slashdot0902", Method::Bicgstab(stopping))]
    {
        let Some(graph) = load(name) else { return };
        assert!(graph.solve(Method::Auto).unwrap_err().to_string().contains("singular"), "{name}");
        let shifted = graph.map(|(row, col, one)| {
            [(row, col, -one), (row, row, one * 8.0), (col, col, one * 8.0)]
        });
        assert!(shifted.backward_error(&shifted.solver(method).unwrap(), 1) < 1e-10, "{name}");
    }
}
