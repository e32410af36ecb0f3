//! Inline SVG that takes its colour from the text around it: no styles, scripts or ids.

use itertools::Itertools;

use crate::change::Change;
use crate::draw::layout::layout;
use crate::draw::{Item, Sketch};

const BOX_HEIGHT: f64 = 34.0;
const ROW_HEIGHT: f64 = 56.0;
const MARGIN: f64 = 10.0;
const HEADING_HEIGHT: f64 = 30.0;
const MIN_PANEL_WIDTH: f64 = 160.0;
const MAX_CHARS: usize = 36;

/// For HTML and SVG, in text and in quoted attributes.
pub fn escaped(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
        ('\'', "&#39;"),
    ];
    entities.into_iter().fold(
        text.replace(char::is_control, "\u{FFFD}"),
        |text, (c, entity)| text.replace(c, entity),
    )
}

impl Change {
    /// Before and after, side by side.
    pub fn svg(&self) -> Option<String> {
        self.sketches
            .as_ref()
            .map(|(before, after)| panels(&[("Before", before), ("After", after)]))
    }
}

impl Sketch {
    pub fn svg(&self, heading: &str) -> String {
        panels(&[(heading, self)])
    }

    /// The markup, its width and its height.
    fn drawn(&self) -> (String, f64, f64) {
        if self.items.is_empty() {
            return (
                r#"<text y="20" font-size="12" opacity="0.7">nothing</text>"#.to_owned(),
                60.0,
                BOX_HEIGHT,
            );
        }
        let widths = self.items.iter().map(Item::width).collect_vec();
        let layout = layout(&widths, &self.edges);
        let top = |place: usize| {
            (
                layout.places[place].0,
                layout.places[place].1 as f64 * ROW_HEIGHT,
            )
        };
        let edge = |route: &Vec<usize>| {
            let step = |(&from, &to): (&usize, &usize)| {
                let (from_x, from_y) = top(from);
                let (x, y) = top(to);
                let middle = (from_y + BOX_HEIGHT + y) / 2.0;
                let tail = if to < self.items.len() {
                    "m-3-5l3 5l3-5".to_owned()
                } else {
                    format!("v{BOX_HEIGHT}")
                };
                format!("C{from_x:.0} {middle:.0} {x:.0} {middle:.0} {x:.0} {y:.0}{tail}")
            };
            let (x, y) = top(route[0]);
            let steps = route.iter().tuple_windows().map(step).collect::<String>();
            let opacity = if top(route[1]).1 - y > ROW_HEIGHT {
                0.15
            } else {
                0.6
            };
            format!(
                r#"<path d="M{x:.0} {:.0}{steps}" fill="none" stroke="currentColor" opacity="{opacity}"/>"#,
                y + BOX_HEIGHT
            )
        };
        let items = self
            .items
            .iter()
            .enumerate()
            .map(|(index, item)| item.drawn(top(index)));
        let height = layout.n_rows as f64 * ROW_HEIGHT - (ROW_HEIGHT - BOX_HEIGHT);
        (
            layout.routes.iter().map(edge).chain(items).collect(),
            layout.width,
            height,
        )
    }
}

fn panels(sketches: &[(&str, &Sketch)]) -> String {
    let mut body = String::new();
    let mut width = MARGIN;
    let mut height = 0.0f64;
    for (heading, sketch) in sketches {
        let (markup, own_width, own_height) = sketch.drawn();
        let panel_width = own_width.max(MIN_PANEL_WIDTH);
        body += &format!(
            r#"<text x="{:.0}" y="18" font-size="13" font-weight="bold" text-anchor="middle">{}</text><g transform="translate({:.0} {HEADING_HEIGHT})">{markup}</g>"#,
            width + panel_width / 2.0,
            escaped(heading),
            width + (panel_width - own_width) / 2.0,
        );
        (width, height) = (
            width + panel_width + 5.0 * MARGIN,
            height.max(own_height + HEADING_HEIGHT + MARGIN),
        );
    }
    let width = width - 4.0 * MARGIN;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}" fill="currentColor" font-family="sans-serif">{body}</svg>"#
    )
}

impl Item {
    fn width(&self) -> f64 {
        let n_chars = |text: &str| text.chars().count().min(MAX_CHARS) as f64;
        (n_chars(&self.title) * 7.6).max(n_chars(&self.detail) * 5.8) + 22.0
    }

    fn drawn(&self, (x, y): (f64, f64)) -> String {
        let width = self.width();
        let weight = if self.is_node { "bold" } else { "normal" };
        let frame = match (self.is_node, self.is_marked) {
            (false, _) => r#"rx="17" fill="none" stroke-dasharray="3 3""#,
            (true, false) => r#"rx="4" fill-opacity="0.06""#,
            (true, true) => r#"rx="4" fill-opacity="0.22" stroke-width="2.5""#,
        };
        format!(
            r#"<g transform="translate({x:.0} {y:.0})" text-anchor="middle"><title>{} {}</title><rect x="{:.0}" width="{width:.0}" height="{BOX_HEIGHT}" stroke="currentColor" {frame}/><text y="15" font-size="12" font-weight="{weight}">{}</text><text y="28" font-size="10" opacity="0.75">{}</text></g>"#,
            escaped(&self.title),
            escaped(&self.detail),
            -width / 2.0,
            abridged(&self.title),
            abridged(&self.detail),
        )
    }
}

/// Keeps the end, where scoped names differ.
fn abridged(text: &str) -> String {
    match text.chars().count().saturating_sub(MAX_CHARS) {
        0 => escaped(text),
        n_extra => escaped(
            &['…']
                .into_iter()
                .chain(text.chars().skip(n_extra + 1))
                .collect::<String>(),
        ),
    }
}
