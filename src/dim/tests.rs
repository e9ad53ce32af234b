use super::*;
use crate::random::Random;

fn dim(text: &str) -> Dim {
    text.parse().unwrap()
}

fn facts(assumptions: &[&str]) -> crate::Result<Facts> {
    let mut facts = Facts::default();
    for text in assumptions {
        for condition in parse_conditions(text)? {
            facts.assume(condition, &format!("<{text}>").into())?;
        }
    }
    Ok(facts)
}

#[test]
fn simplifies() {
    let cases: &[(&[&str], &str, &str)] = &[
        (&[], "768*b*(s + p) // (64*(s + p))", "12*b"),
        (&[], "((h - 1)//2 + 1 - 1)//2 + 1", "(h + 3) // 4"),
        (&[], "(6*n + 4) % 3", "1"),
        (&[], "max(max(n - 1, 0) - 1, 0)", "max(n - 2, 0)"),
        (&[], "min(n, n + m)", "n"),
        (&[], "min(n // 2, n)", "n // 2"),
        (&[], "broadcast(broadcast(a, b), a)", "broadcast(a, b)"),
        (&[], "2*(n // 2)", "2*(n // 2)"),
        (&[], "-(n // 2)", "-(n // 2)"),
        (&["n % 2 == 0"], "2*(n // 2)", "n"),
        (&["n == 2*(n // 2)"], "n % 2", "0"),
        (&["h % 32 == 0"], "2*((h - 1)//2 + 1)", "h"),
        (&["h % 32 == 0"], "(h + 3) // 4", "h // 4"),
        (&["h % 2 == 0", "h % 3 == 0"], "h % 6", "0"),
        (&["h % 2 == 0", "h % 4 == 0"], "4*(h // 4)", "h"),
        (&["total == past + seq"], "total - seq", "past"),
        (&["seq <= 512"], "min(seq, 512)", "seq"),
        (&["a >= 2"], "broadcast(a, b)", "a"),
        (&["n <= 3", "n >= 3"], "n", "3"),
        (
            &["n == min(n, 512) or n == 1 or min(n, 512) == 1"],
            "min(n, 512)",
            "n",
        ),
    ];
    for (assumptions, before, after) in cases {
        let simpler = facts(assumptions).unwrap().simplify(&dim(before));
        assert_eq!(
            simpler.to_string(),
            *after,
            "{before} under {assumptions:?}"
        );
    }
}

#[test]
fn proves_refutes_or_does_not_know() {
    use Verdict::*;
    let cases: &[(&[&str], &str, Verdict)] = &[
        (&["a == b"], "a*c == b*c", Proved),
        (&["768*n == 768*m"], "n == m", Proved),
        (&["k*n == k*m"], "n == m", Unknown),
        (&["a*b == c*d"], "2*a*b*e == 2*c*d*e", Proved),
        (&["a <= b", "b <= c"], "a <= c", Proved),
        (&["a < b"], "a == b", Refuted),
        (&["b >= 1"], "a*b >= a", Proved),
        (&[], "a*b >= a", Unknown),
        (&["a*b != 0"], "a >= 1", Proved),
        (&[], "2*a == 2*b + 1", Refuted),
        (&[], "min(2, n) + max(n - 2, 0) <= n", Proved),
        (&[], "n % 4 < 4", Proved),
        (&["(h + 1)//2 >= 3"], "h >= 5", Proved),
        (&["a == b or a == 1 or b == 1"], "a == b", Unknown),
        (
            &["a == b or a == 1 or b == 1"],
            "b == 1 or b == a or a == 1",
            Proved,
        ),
        (
            &["a == b or a == 1 or b == 1", "a >= 2", "b >= 2"],
            "a == b",
            Proved,
        ),
        (&[], "n == 0 or n >= 1", Proved),
    ];
    for (assumptions, question, expected) in cases {
        let question = parse_conditions(question).unwrap().remove(0);
        let verdict = facts(assumptions).unwrap().verdict(question.clone());
        assert_eq!(verdict, *expected, "{question} under {assumptions:?}");
    }
}

#[test]
fn the_least_integer_is_read_back_and_is_negative() {
    let least = Dim::from(i64::MIN);
    let n = Dim::symbol("n");
    for size in [
        least.clone(),
        &n + &least,
        &n * &least + 1,
        Operator::Max.apply(&[-&n, least.clone()]),
    ] {
        assert_eq!(dim(&size.to_string()), size);
    }
    assert_eq!(
        Facts::default().verdict(least.at_least(0)),
        Verdict::Refuted
    );
}

#[test]
fn errors_say_where_and_why() {
    let cases: &[(&[&str], &str)] = &[
        (
            &["n <= 4", "m == 2", "n >= 9"],
            "`n >= 9` contradicts `n <= 4` from <n <= 4>",
        ),
        (
            &["a == b", "c == 1", "b == 3", "a == 4"],
            "`a == 4` contradicts `a == b` from <a == b> together with `b == 3` from <b == 3>",
        ),
        (&["n + 1 == 0"], "`n + 1 == 0` holds at no size"),
        (
            &["n / 2 == 1"],
            "`n / 2 == 1`, column 3: sizes are integers; divide with `//`",
        ),
        (
            &["min(n, -2) * -9223372036854775807 <= m or n != 1"],
            "a size overflows 64 bits",
        ),
        (&["n <="], "`n <=`, column 5: expected a number or a name"),
        (
            &["n"],
            "`n`, column 2: expected a comparison such as `==` or `<=`",
        ),
    ];
    for (assumptions, message) in cases {
        assert_eq!(facts(assumptions).err().unwrap().to_string(), *message);
    }
    assert!(parse_conditions(&"(".repeat(100_000)).is_err());
}

const NAMES: [&str; 3] = ["a", "b", "c"];

/// A random dim, with its value at each of `points` worked out apart from the normal form.
fn random_dim(random: &mut Random, depth: u32, points: &[Sizes]) -> (Dim, Vec<Option<i64>>) {
    if depth == 0 || random.below(4) == 0 {
        let name = *random.pick(&NAMES);
        let value = random.between(-2, 6);
        return match random.below(5) {
            0..3 => (
                Dim::symbol(name),
                points.iter().map(|point| Some(point[name])).collect(),
            ),
            _ => (value.into(), vec![Some(value); points.len()]),
        };
    }
    let (a, a_values) = random_dim(random, depth - 1, points);
    let right_depth = random.below(depth as usize) as u32;
    let (b, b_values) = random_dim(random, right_depth, points);
    let operator = *random.pick(&Operator::ALL);
    let subtract = operator == Operator::Add && random.below(2) == 0;
    let values = a_values.into_iter().zip(b_values).map(|(a, b)| {
        let (a, b) = a.zip(b)?;
        let floor = match b {
            0 => None,
            _ => Some((a as f64 / b as f64).floor() as i64),
        };
        match operator {
            Operator::Add => Some(if subtract { a - b } else { a + b }),
            Operator::Mul => Some(a * b),
            Operator::Div => floor,
            Operator::Mod => floor.map(|floor| a - b * floor),
            Operator::Min => Some(a.min(b)),
            Operator::Max => Some(a.max(b)),
            Operator::Broadcast => {
                (a == b || a == 1 || b == 1).then_some(if a == 1 { b } else { a })
            }
        }
    });
    (
        if subtract {
            a - b
        } else {
            operator.apply(&[a, b])
        },
        values.collect(),
    )
}

fn random_relation(random: &mut Random, points: &[Sizes]) -> (Relation, Vec<Option<bool>>) {
    let ((a, a_values), (b, b_values)) =
        (random_dim(random, 2, points), random_dim(random, 1, points));
    type Compare = fn(&i64, &i64) -> bool;
    let signs: [(&str, Compare); 5] = [
        ("==", i64::eq),
        ("==", i64::eq),
        ("!=", i64::ne),
        ("<=", i64::le),
        (">", i64::gt),
    ];
    let (sign, compare) = *random.pick(&signs);
    let truths = a_values
        .into_iter()
        .zip(b_values)
        .map(|(a, b)| Some(compare(&a?, &b?)));
    (Relation::written(&a, sign, &b).unwrap(), truths.collect())
}

#[test]
fn no_simplification_changes_a_value_and_nothing_proved_is_false() {
    let sizes = [0, 1, 2, 3, 4, 6, 12];
    let points: Vec<Sizes> = (0..sizes.len().pow(3))
        .map(|n| {
            (0..3)
                .map(|i| (NAMES[i].into(), sizes[n / 7usize.pow(i as u32) % 7]))
                .collect()
        })
        .collect();
    let seeds = std::env::var("EGGSHAPE_SEEDS").map_or(2000, |seeds| seeds.parse().unwrap());
    let mut decided = 0;
    let mut simplified = 0;
    for seed in 0..seeds {
        let random = &mut Random::new(seed);
        let mut facts = Facts::default();
        let mut allowed = vec![true; points.len()];
        for _ in 0..random.below(5) {
            let cases: Vec<_> = (0..=random.below(4) / 3)
                .map(|_| random_relation(random, &points))
                .collect();
            let holds = |i: usize| {
                cases.iter().all(|case| case.1[i].is_some())
                    && cases.iter().any(|case| case.1[i] == Some(true))
            };
            let condition = Condition(cases.iter().map(|case| case.0.clone()).collect());
            let narrower: Vec<bool> = (0..points.len()).map(|i| allowed[i] && holds(i)).collect();
            match facts.assume(condition, &"test".into()) {
                Ok(()) => allowed = narrower,
                Err(error) => assert!(!narrower.contains(&true), "seed {seed}: {error}"),
            }
        }
        let allowed = || (0..points.len()).filter(|&i| allowed[i]);
        for (i, constraint) in
            allowed().flat_map(|i| facts.constraints().iter().map(move |c| (i, c)))
        {
            assert!(
                constraint.condition.holds_at(&points[i]),
                "seed {seed}: {constraint:?}"
            );
        }
        for _ in 0..6 {
            let (dim, values) = random_dim(random, 3, &points);
            let (simpler, (low, high)) = (facts.simplify(&dim), facts.bounds(&dim));
            let reparsed = simpler.to_string().parse::<Dim>();
            simplified += usize::from(simpler != dim);
            let (relation, truths) = random_relation(random, &points);
            let verdict = facts.verdict(relation.clone()).known();
            decided += usize::from(verdict.is_some());
            for i in allowed() {
                let case = || {
                    format!(
                        "seed {seed} at {:?} under {:?}",
                        points[i],
                        facts.constraints()
                    )
                };
                if let Some(value) = values[i] {
                    assert_eq!(dim.at(&points[i]), Some(value), "{dim}: {}", case());
                    assert_eq!(
                        simpler.at(&points[i]),
                        Some(value),
                        "{dim} as {simpler}: {}",
                        case()
                    );
                    assert_eq!(
                        reparsed.as_ref().unwrap().at(&points[i]),
                        Some(value),
                        "{simpler}"
                    );
                    assert!(
                        low <= Some(value) && high.is_none_or(|h| value <= h),
                        "{dim}: {}",
                        case()
                    );
                }
                if let (Some(verdict), Some(truth)) = (verdict, truths[i]) {
                    assert_eq!(verdict, truth, "{relation}: {}", case());
                }
            }
        }
    }
    assert!(
        decided > seeds as usize && simplified > seeds as usize,
        "{decided}, {simplified}"
    );
}
