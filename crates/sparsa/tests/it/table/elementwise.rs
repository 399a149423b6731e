use sparsa::{Complex64 as C, Rng, Tensor};

use super::Arg::{Dense, Sparse};
use super::{A, CUBE, Entry, M, N, X, entries, for_both};
use crate::support::oracle::{build, flag, max, min, zip};
use crate::support::sample::Domain::{AboveOne, Positive, Small};

fn real(f: impl Fn(f64) -> f64) -> impl Fn(C) -> C {
    move |z| f(z.re).into()
}

/// By its Taylor series.
fn erf(x: f64) -> f64 {
    let terms = (0..60).scan(x, |power, k| {
        Some(std::mem::replace(power, -*power * x * x / f64::from(k + 1)) / f64::from(2 * k + 1))
    });
    terms.sum::<f64>() * std::f64::consts::FRAC_2_SQRT_PI
}

/// By Stirling's series, after 20 steps of the recurrence.
fn lgamma(x: f64) -> f64 {
    let (z, steps) = (x + 20.0, (0..20).map(|k| (x + f64::from(k)).abs().ln()).sum::<f64>());
    let series =
        [1188.0, -1680.0, 1260.0, -360.0, 12.0].iter().fold(0.0, |s, c| s / (z * z) + 1.0 / c);
    (z - 0.5) * z.ln() - z + std::f64::consts::TAU.ln() / 2.0 + series / z - steps
}

fn sigmoid(z: C) -> C {
    1.0 / (1.0 + (-z).exp())
}

/// Which elements dropout keeps depends on the seed and the shape alone.
fn kept() -> Vec<f64> {
    let ones = Tensor::ones(&[3, 5], sparsa::DType::F64).unwrap();
    ones.dropout(0.25, &mut Rng::new(1)).unwrap().sign().unwrap().to_vec().unwrap()
}

pub fn all() -> Vec<Vec<Entry>> {
    let zero_keeping = for_both! {
        &[M, N], |a| a.neg() => |t| t.map(|z| -z), signed();
        &[M, N], |a| a.abs() => |t| t.map(|z| z.norm().into());
        &[M, N], |a| a.sign() => |t| t.map(|z| if z == C::ZERO { z } else { z / z.norm() });
        &[M, N], |a| a.square() => |t| t.map(|z| z * z);
        &[M, N], |a| a.sqrt() => |t| t.map(C::sqrt), within(Positive);
        &[M, N], |a| a.expm1() => |t| t.map(|z| z.exp() - 1.0);
        &[M, N], |a| a.log1p() => |t| t.map(|z| (z + 1.0).ln()), within(Small);
        &[M, N], |a| a.sin() => |t| t.map(C::sin);
        &[M, N], |a| a.tan() => |t| t.map(C::tan), within(Small);
        &[M, N], |a| a.asin() => |t| t.map(C::asin), within(Small);
        &[M, N], |a| a.atan() => |t| t.map(C::atan);
        &[M, N], |a| a.sinh() => |t| t.map(C::sinh);
        &[M, N], |a| a.tanh() => |t| t.map(C::tanh), within(Positive);
        &[M, N], |a| a.asinh() => |t| t.map(C::asinh);
        &[M, N], |a| a.atanh() => |t| t.map(C::atanh), within(Small);
        &[M, N], |a| a.erf() => |t| t.map(real(erf)), real();
        &[M, N], |a| a.mul(0.125)?.erf()?.erfinv() => |t| t.map(|z| z / 8.0), real();
        &[M, N], |a| a.frac() => |t| t.map(real(f64::fract)), real();
        &[M, N], |a| a.signbit() => |t| t.map(|z| flag(z.re.is_sign_negative())), real();
        &[M, N], |a| a.nan_to_num(0.0, None, None) => |t| t.x.clone();
        &[M, N], |a| a.floor() => |t| t.map(real(f64::floor)), real();
        &[M, N], |a| a.ceil() => |t| t.map(real(f64::ceil)), real();
        &[M, N], |a| a.round() => |t| t.map(real(f64::round_ties_even)), real();
        &[M, N], |a| a.trunc() => |t| t.map(real(f64::trunc)), real();
        &[M, N], |a| a.relu() => |t| t.map(real(|x| x.max(0.0))), real();
        &[M, N], |a| a.leaky_relu(0.2) => |t| t.map(real(|x| x.max(0.2 * x))), real();
        &[M, N], |a| a.elu() => |t| t.map(real(|x| if x > 0.0 { x } else { x.exp() - 1.0 })), real();
        &[M, N], |a| a.silu() => |t| t.map(|z| z * sigmoid(z));
        &[M, N], |a| a.gelu() => |t| t.map(real(|x| x * (1.0 + erf(x / 2f64.sqrt())) / 2.0)), real();
        &[M, N], |a| a.conj() => |t| t.map(|z| z.conj());
        &[M, N], |a| a.real() => |t| t.map(|z| z.re.into());
        &[M, N], |a| a.imag() => |t| t.map(|z| z.im.into());
        &[M, N], |a| a.angle() => |t| t.map(|z| if z == C::ZERO { z } else { z.arg().into() });
        &[M, N], |a| a.deg2rad() => |t| t.map(real(f64::to_radians)), real();
        &[M, N], |a| a.rad2deg() => |t| t.map(real(f64::to_degrees)), real();
        &[M, N], |a| a.clamp(-0.5, 1) => |t| t.map(real(|x| x.clamp(-0.5, 1.0))), real();
        &[M, N], |a| a.isnan() => |t| t.map(|z| flag(z.is_nan()));
        &[M, N], |a| a.isinf() => |t| t.map(|z| flag(z.is_infinite()));
        &[M, N], |a| a.pow(3) => |t| t.map(|z| z * z * z);
        &[M, N], |a| a.pow(1.5) => |t| t.map(|z| z * z.sqrt()), within(Positive);
        &[M, N], |a| a.mul(-2.5) => |t| t.map(|z| z * -2.5);
        &[M, N], |a| a.mul(C::new(1.0, 2.0)) => |t| t.map(|z| z * C::new(1.0, 2.0));
        &[M, N], |a| a.div(4) => |t| t.map(|z| z / 4.0);
        &[M, N], |a| a.to_dtype(sparsa::DType::C128) => |t| t.x.clone();
    };
    let sparse = entries! {
        [A] |a| Ok(a.s(0).coalesce()) => |t| t[0].x.clone();
        [A] |a| a.s(0).map_values(Tensor::exp) => |t| t[0].map(C::exp);
        [A, Dense(&[])] |a| a.s(0).pow(a.d(1).real()?) => |t| t[0].map(|z| z.powf(t[1].x[[]].re)), within(Positive);
        [A, A] |a| a.s(0).add(a.s(1)) => |t| &t[0].x + &t[1].x;
        [A, A] |a| a.s(0).sub(a.s(1)) => |t| &t[0].x - &t[1].x, signed();
        [A, A] |a| a.s(0).mul(a.s(1)) => |t| &t[0].x * &t[1].x;
        [A] |a| a.s(0).add(a.s(0)) => |t| &t[0].x * 2.0;
        [A] |a| a.s(0).mul(a.s(0)) => |t| &t[0].x * &t[0].x;
        [A, Sparse(&[N])] |a| a.s(0).mul(a.s(1)) => |t| &t[0].x * &t[1].x;
        [Sparse(&[M, 1]), Sparse(&[1, N])] |a| a.s(0).mul(a.s(1)) => |t| &t[0].x * &t[1].x;
        [A, CUBE] |a| a.s(0).add(a.s(1)) => |t| &t[0].x + &t[1].x;
        [Sparse(&[3, 1]), Sparse(&[2, 1, 5])] |a| a.s(0).sub(a.s(1)) => |t| &t[0].x - &t[1].x, signed();
        [Sparse(&[2, 9]), Dense(&[2, 9])] |a| a.s(0).add(a.d(1)) => |t| &t[0].x + &t[1].x;
        [Sparse(&[2, 9]), Dense(&[3, 1, 9])] |a| a.d(1).sub(a.s(0)) => |t| &t[1].x - &t[0].x, signed();
        [Sparse(&[2, 9]), Dense(&[2, 9])] |a| a.s(0).mul(a.d(1)) => |t| &t[0].x * &t[1].x;
        [A, Dense(&[M, 1])] |a| a.s(0).mul(a.d(1)) => |t| &t[0].x * &t[1].x;
        [A, Dense(&[3, 1, N])] |a| a.s(0).mul(a.d(1)) => |t| &t[0].x * &t[1].x;
        [Sparse(&[M, 1]), Dense(&[3])] |a| a.s(0).mul(a.d(1)) => |t| &t[0].x * &t[1].x;
        [A, Dense(&[N])] |a| a.s(0).div(a.d(1)) => |t| &t[0].x / &t[1].x, within(Positive);
        [CUBE, Dense(&[])] |a| a.s(0).div(a.d(1)) => |t| &t[0].x / &t[1].x, within(Positive);
    };
    let dense = entries! {
        [X] |a| a.d(0).exp() => |t| t[0].map(C::exp);
        [X] |a| a.d(0).log() => |t| t[0].map(C::ln), within(Positive);
        [X] |a| a.d(0).cos() => |t| t[0].map(C::cos);
        [X] |a| a.d(0).acos() => |t| t[0].map(C::acos), within(Small);
        [X] |a| a.d(0).cosh() => |t| t[0].map(C::cosh);
        [X] |a| a.d(0).acosh() => |t| t[0].map(C::acosh), within(AboveOne);
        [X] |a| a.d(0).sigmoid() => |t| t[0].map(sigmoid);
        [X] |a| a.d(0).softplus() => |t| t[0].map(|z| (z.exp() + 1.0).ln()), real();
        [X] |a| a.d(0).lgamma() => |t| t[0].map(real(lgamma)), real(), within(Positive);
        [X, Dense(&[5])] |a| a.d(0).atan2(a.d(1)) => |t| zip(&t[0].x, &t[1].x, |y, x| C::new(x.re, y.re).ln().im.into()), real();
        [X] |a| a.d(0).reciprocal() => |t| t[0].map(|z| 1.0 / z), within(Positive);
        [X] |a| a.d(0).logical_not() => |t| t[0].map(|z| flag(z == C::ZERO));
        [X] |a| a.d(0).dropout(0.25, &mut Rng::new(1))
            => |t| build(&[3, 5], |i| t[0].x[i] * kept()[5 * i[0] + i[1]] / 0.75);
        [X, Dense(&[5])] |a| a.d(0).add(a.d(1)) => |t| &t[0].x + &t[1].x;
        [Dense(&[3, 1]), Dense(&[2, 1, 5])] |a| a.d(0).sub(a.d(1)) => |t| &t[0].x - &t[1].x, signed();
        [X, Dense(&[3, 1])] |a| a.d(0).mul(a.d(1)) => |t| &t[0].x * &t[1].x;
        [Dense(&[]), X] |a| a.d(0).div(a.d(1)) => |t| &t[0].x / &t[1].x, within(Positive);
        [X, Dense(&[5])] |a| a.d(0).pow(a.d(1)) => |t| zip(&t[0].x, &t[1].x, C::powc), within(Positive);
        [X, Dense(&[5])] |a| a.d(0).maximum(a.d(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| max(&[x, y])), real();
        [X, Dense(&[5])] |a| a.d(0).minimum(a.d(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| min(&[x, y])), real();
        [X, X] |a| a.d(0).eq(a.d(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag(x == y));
        [X, X] |a| a.d(0).ne(a.d(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag(x != y));
        [X, X] |a| a.d(0).lt(a.d(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag(x.re < y.re)), real();
        [X, X] |a| a.d(0).le(a.d(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag(x.re <= y.re)), real();
        [X, X] |a| a.d(0).gt(a.d(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag(x.re > y.re)), real();
        [X, X] |a| a.d(0).ge(a.d(1)) => |t| zip(&t[0].x, &t[1].x, |x, y| flag(x.re >= y.re)), real();
        [X, Dense(&[5])] |a| Tensor::new([[true], [false], [true]])?.if_else(a.d(0), a.d(1))
            => |t| build(&[3, 5], |i| if i[0] == 1 { t[1].x[i[1]] } else { t[0].x[i] });
        [X] |a| a.d(0).masked_fill(&Tensor::new([true, false, false, false, true])?, 2)
            => |t| build(&[3, 5], |i| if i[1] % 4 == 0 { 2.0.into() } else { t[0].x[i] });
    };
    vec![zero_keeping, sparse, dense]
}
