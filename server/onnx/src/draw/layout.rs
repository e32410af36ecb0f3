//! Places a sketch in rows, top to bottom. An edge that passes a row gets a lane of its own there.

use itertools::Itertools;

const GAP: f64 = 14.0;
/// A longer edge is drawn as a faint curve, so that one mask cannot widen every row of a large graph.
const MAX_ROUTED_ROWS: usize = 40;
const N_SWEEPS: usize = 3;

pub(super) struct Layout {
    /// The centre and the row of each item, and then of each lane.
    pub(super) places: Vec<(f64, usize)>,
    /// For each edge, the places that it passes, ends included.
    pub(super) routes: Vec<Vec<usize>>,
    pub(super) width: f64,
    pub(super) n_rows: usize,
}

/// `edges` are sorted by their ends, and each leads to a later item.
pub(super) fn layout(widths: &[f64], edges: &[(usize, usize)]) -> Layout {
    let mut rows = rows_of(widths.len(), edges);
    let mut widths = widths.to_vec();
    let mut route = |&(from, to): &(usize, usize)| {
        let passed = Some(rows[from] + 1..rows[to])
            .filter(|passed| passed.len() <= MAX_ROUTED_ROWS)
            .unwrap_or_default();
        let lanes = rows.len()..rows.len() + passed.len();
        rows.extend(passed);
        [from].into_iter().chain(lanes).chain([to]).collect_vec()
    };
    let routes = edges.iter().map(&mut route).collect_vec();
    widths.resize(rows.len(), 0.0);
    let mut above = vec![Vec::new(); rows.len()];
    let mut below = vec![Vec::new(); rows.len()];
    for (&a, &b) in routes
        .iter()
        .flat_map(|route| route.iter().tuple_windows())
        .filter(|&(&a, &b)| rows[a] + 1 == rows[b])
    {
        below[a].push(b);
        above[b].push(a);
    }
    let mut members = vec![Vec::new(); rows.iter().max().map_or(0, |last| last + 1)];
    rows.iter()
        .enumerate()
        .for_each(|(index, &row)| members[row].push(index));

    let mut centres = vec![0.0; rows.len()];
    for sweep in 0..N_SWEEPS {
        for step in 0..members.len() {
            let (row, neighbours) = if sweep % 2 == 0 {
                (step, &above)
            } else {
                (members.len() - 1 - step, &below)
            };
            let wish = |&index: &usize| match &neighbours[index][..] {
                [] => (centres[index], index),
                all => (
                    all.iter().map(|&other| centres[other]).sum::<f64>() / all.len() as f64,
                    index,
                ),
            };
            let wishes = members[row]
                .iter()
                .map(wish)
                .sorted_by(|a, b| a.0.total_cmp(&b.0))
                .collect_vec();
            spread(&wishes, &widths, &mut centres);
        }
    }
    let sides = centres
        .iter()
        .zip(&widths)
        .flat_map(|(centre, width)| [centre - width / 2.0, centre + width / 2.0]);
    let (left, right) = sides.minmax().into_option().unwrap_or_default();
    Layout {
        places: centres
            .iter()
            .map(|centre| centre - left)
            .zip(rows)
            .collect(),
        routes,
        width: right - left,
        n_rows: members.len(),
    }
}

/// Each item as late as its users allow, which keeps a value's preparation next to its use.
fn rows_of(n_items: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut rows = vec![0; n_items];
    edges
        .iter()
        .for_each(|&(from, to)| rows[to] = rows[to].max(rows[from] + 1));
    for (from, group) in &edges.iter().sorted().rev().chunk_by(|edge| edge.0) {
        rows[from] = group
            .map(|&(_, to)| rows[to] - 1)
            .min()
            .unwrap_or(rows[from]);
    }
    rows
}

/// Puts a row's items as near to their wishes as they can be without touching, by pooling those that collide.
fn spread(wishes: &[(f64, usize)], widths: &[f64], centres: &mut [f64]) {
    let mut end = 0.0;
    let mut pools = Vec::<(f64, usize)>::new();
    for &(wish, index) in wishes {
        centres[index] = end + widths[index] / 2.0;
        end += widths[index] + GAP;
        let mut pool = (wish - centres[index], 1);
        while let Some((sum, count)) =
            pools.pop_if(|(sum, count)| *sum / *count as f64 > pool.0 / pool.1 as f64)
        {
            pool = (pool.0 + sum, pool.1 + count);
        }
        pools.push(pool);
    }
    let shifts = pools
        .into_iter()
        .flat_map(|(sum, count)| std::iter::repeat_n(sum / count as f64, count));
    wishes
        .iter()
        .zip(shifts)
        .for_each(|(&(_, index), shift)| centres[index] += shift);
}
