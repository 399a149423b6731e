//! Trees as inputs and outputs, and the rules for their tangents and cotangents.

use std::collections::{BTreeMap, HashMap};

use sparsa::{
    DType, ErrorKind, Layout, Result, SparseTensor, Tensor, Tree, Walker, grad, jvp, vjp,
};

use crate::{O, assert_near, assert_refused, matrix, refusal};

#[track_caller]
fn assert_refused_at<T>(operation: &str, place: &str, result: Result<T>) {
    let kind = refusal(operation, result);
    assert!(matches!(&kind, ErrorKind::Tree { path, .. } if path == place), "{kind:?}");
}

#[test]
fn a_gradient_has_the_form_of_its_input() -> Result<()> {
    type Input = (Vec<Option<SparseTensor>>, Box<[HashMap<i32, Tensor>; 1]>, ());
    let named: HashMap<_, _> = (0..20).map(|key| (key, Tensor::new(1.0).unwrap())).collect();
    let input = (vec![Some(matrix([[2.0, O]])?), None], Box::new([named]), ());
    let f = |(list, boxed, ()): &Input| {
        let start = list[0].as_ref().unwrap().square()?.sum(..)?;
        Ok(boxed[0].iter().fold(start, |total, (&key, x)| total + x * key))
    };
    let (list, boxed, ()) = grad(f, &input)?;
    assert_near(list[0].as_ref().unwrap().values(), &[4.0]);
    assert!(list[1].is_none() && boxed[0].len() == 20);
    boxed[0].iter().for_each(|(&key, gradient)| assert_near(gradient, &[key.into()]));
    Ok(())
}

#[test]
fn one_tensor_twice_is_two_inputs() -> Result<()> {
    let x = Tensor::new(3.0)?;
    let [first, second] = grad(|[a, b]| a.square()?.add(b), &[x.clone(), x])?;
    assert_near(&Tensor::stack(&[first, second], 0)?, &[6.0, 1.0]);
    Ok(())
}

#[test]
fn the_cotangent_of_a_sparse_output_is_read_at_its_stored_positions() -> Result<()> {
    let a = matrix([[1.0, O], [2.0, 3.0]])?;
    let (_, pullback) = vjp(|a| a.to_sparse(Layout::Csc), &a)?;
    assert_near(
        pullback.apply(&Tensor::new([[5.0, 6.0], [7.0, 8.0]])?)?.values(),
        &[5.0, 7.0, 8.0],
    );
    for &layout in Layout::ALL {
        let other = matrix([[O, 6.0], [7.0, O]])?.to_sparse(layout)?;
        assert_near(pullback.apply(&other)?.values(), &[0.0, 7.0, 0.0]);
    }
    for (cotangent, expected) in
        [(Tensor::new([[5.0], [7.0]])?, [5.0, 7.0, 7.0]), (Tensor::new(2f32)?, [2.0; 3])]
    {
        assert_near(pullback.apply_lenient(&cotangent)?.values(), &expected);
        assert_refused_at("vjp", "cotangent", pullback.apply(&cotangent));
    }
    assert_refused_at(
        "vjp",
        "cotangent",
        pullback.apply_lenient(&Tensor::ones(&[2, 2, 2], DType::F64)?),
    );
    Ok(())
}

#[test]
fn strict_cotangents_name_the_path_of_a_mismatch_and_lenient_ones_pass_over_it() -> Result<()> {
    let f = |x: &Tensor| Ok((x.argmax(0)?, BTreeMap::from([("rows", vec![x * 2, x * 3])])));
    let (_, pullback) = vjp(f, &Tensor::new([1.0])?)?;
    let one = Tensor::new([1.0])?;
    let given = |key: &str, len: usize| {
        (None::<Tensor>, HashMap::from([(key.to_string(), vec![one.clone(); len])]))
    };
    assert_near(&pullback.apply(&given("rows", 2))?, &[5.0]);
    assert_near(&pullback.apply(&None::<Tensor>)?, &[0.0]);
    let mismatches = [
        (given("rows", 1), r#"cotangent[1]["rows"][1]"#, 2.0),
        (given("rows", 3), r#"cotangent[1]["rows"][2]"#, 5.0),
        (given("other", 2), r#"cotangent[1]["rows"]"#, 0.0),
    ];
    for (cotangent, path, lenient) in mismatches {
        assert_refused_at("vjp", path, pullback.apply(&cotangent));
        assert_near(&pullback.apply_lenient(&cotangent)?, &[lenient]);
    }
    assert_refused_at("vjp", "cotangent", pullback.apply_lenient(&one));
    assert_refused_at("vjp", "cotangent[0]", pullback.apply_lenient(&(Tensor::new(1.0)?,)));
    assert_refused_at("vjp", "cotangent[1]", pullback.apply_lenient(&(None::<Tensor>, vec![one])));
    Ok(())
}

#[test]
fn a_tangent_must_have_the_pattern_of_its_tensor() -> Result<()> {
    let a = matrix([[1.0, O]])?;
    assert_near(jvp(|a| a.square(), &a, &matrix([[3.0, O]])?)?.1.values(), &[6.0]);
    assert_refused_at("jvp", "tangent", jvp(|a| a.square(), &a, &matrix([[O, 3.0]])?));
    assert_refused_at("jvp", "tangent", jvp(|a| a.square(), &a, &a.to_dense()?));
    Ok(())
}

#[test]
fn a_tree_whose_children_cannot_be_told_apart_is_refused() -> Result<()> {
    struct Pair(Tensor, Tensor, bool);
    impl Tree for Pair {
        fn walk(&self, walker: &mut Walker) -> Self {
            match self.2 {
                true => Self(walker.field("x", &self.0), walker.field("x", &self.1), true),
                false => Self(self.0.walk(walker), self.1.walk(walker), false),
            }
        }
    }
    for keyed in [true, false] {
        assert_refused!(
            "grad",
            Tree,
            grad(|pair| pair.0.mul(&pair.1), &Pair(Tensor::new(1.0)?, Tensor::new(2.0)?, keyed))
        );
    }
    Ok(())
}

#[test]
fn a_derived_tree_names_and_differentiates_its_fields() -> Result<()> {
    #[derive(Tree)]
    struct Unit;
    #[derive(Tree)]
    struct Pair<T, S>(T, #[tree(skip)] Vec<S>);
    #[derive(Tree)]
    enum Module<T> {
        Nothing(Unit),
        Scale {
            r#type: T,
            #[tree(rename = "0")]
            walker: Pair<T, u8>,
        },
        Chain(BTreeMap<String, Module<T>>),
    }

    let (x, y) = (Tensor::new(2.0)?, Tensor::new(5.0)?);
    let scale = Module::Scale { r#type: x, walker: Pair(y, vec![7]) };
    let model = Module::Chain([("é".into(), scale), ("b".into(), Module::Nothing(Unit))].into());
    let product = |model: &Module<Tensor>| {
        let leaves = model.named_leaves();
        leaves[0].1.values().mul(leaves[1].1.values())
    };
    let found = grad(product, &model)?.named_leaves().into_iter();
    let found: Vec<_> = found.map(|(name, leaf)| (name, leaf.values().item().unwrap())).collect();
    assert_eq!(found, [("0.é.type".to_owned(), 5.0), ("0.é.0.0".to_owned(), 2.0)]);
    Ok(())
}
