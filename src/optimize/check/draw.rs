//! Draws sizes for the symbols of an instance, such that they meet its constraints.
//!
//! Made-up instances often have constraints that few sizes meet, or none. So this gives up soon,
//! where a search for a model's sizes would go on.

use indexmap::IndexSet;

use super::landmarks::Landmarks;
use crate::dim::{Condition, Dim, MAX_SIZE, Sizes, Symbol};
use crate::graph::Graph;
use crate::random::Random;

/// How many times a size is changed to meet a constraint.
const REPAIRS: usize = 24;

/// A size for each symbol of a closed graph. They are small, but at times one is special.
pub fn draw_sizes(graph: &Graph, landmarks: &Landmarks, random: &mut Random) -> Option<Sizes> {
    let symbols: IndexSet<Symbol> = graph
        .inputs
        .iter()
        .flat_map(|input| input.symbols())
        .collect();
    let mut special = None;
    if !symbols.is_empty() && landmarks.wants_special_size(random) {
        special = Some(random.below(symbols.len()));
    }
    let mut sizes = Sizes::default();
    for (position, symbol) in symbols.into_iter().enumerate() {
        let size = match special {
            Some(special) if special == position => landmarks.special_size(random).min(MAX_SIZE),
            Some(_) => random.between(1, 2),
            None => Landmarks::small_size(random),
        };
        sizes.insert(symbol, size);
    }

    let conditions = graph
        .constraints()
        .iter()
        .map(|constraint| &constraint.condition);
    let conditions: Vec<&Condition> = conditions
        .filter(|condition| !condition.dims().any(Dim::depends_on_data))
        .collect();
    for _ in 0..REPAIRS {
        match conditions
            .iter()
            .find(|condition| !condition.holds_at(&sizes))
        {
            Some(broken) => repair(broken, &mut sizes, random),
            None => return Some(sizes),
        }
    }
    None
}

/// Changes one size so that `condition` holds or, if that fails, at random.
fn repair(condition: &Condition, sizes: &mut Sizes, random: &mut Random) {
    let relation = random.pick(&condition.0);
    let mut symbols = relation.left.symbols();
    symbols.extend(relation.right.symbols());
    let Some(symbol) = symbols.get_index(random.below(symbols.len().max(1))) else {
        return;
    };
    let old = sizes.get(symbol).copied().unwrap_or(0);
    let mut gap_at = |size: i64| {
        sizes.insert(symbol.clone(), size);
        relation
            .left
            .at(sizes)?
            .checked_sub(relation.right.at(sizes)?)
    };
    // Where the sides would meet if they were linear in the size, as they mostly are.
    let mut crossing = || {
        let start = gap_at(0)?;
        let rise = gap_at(1024)?.checked_sub(start)?;
        start.checked_mul(-1024)?.checked_div(rise)
    };
    let near = crossing().unwrap_or(old).clamp(0, MAX_SIZE - 16);
    for size in (near..near + 16)
        .chain([near - 1, 1, 0])
        .filter(|&size| size >= 0)
    {
        sizes.insert(symbol.clone(), size);
        if relation.holds_at(sizes) == Some(true) {
            return;
        }
    }
    sizes.insert(symbol.clone(), Landmarks::small_size(random));
}
