"""Abbreviation of labels that keeps them distinct, for charts and error messages."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
# A word with its trailing spaces, or one other character. Scripts from U+2E80 have no spaces between words.
_TOKEN = re.compile(r"[^\W_\u2e80-\U0010ffff]{1,15}\s*|.\s?", re.DOTALL)
# A shared prefix of at least this many characters is a grid question's stem, which is dropped before the item text.
_MIN_STEM_LENGTH = 20
_MAX_TOKEN_COUNT = 200


def abbreviate_labels(labels: Sequence[str], max_length: int) -> list[str]:
    """Shorten each label to about `max_length` characters. Distinct labels stay distinct."""
    tokens_by_label = {label: _TOKEN.findall(label[: 15 * _MAX_TOKEN_COUNT])[:_MAX_TOKEN_COUNT] for label in labels}
    # A trie of the tokens. The children of a node are keyed by their token, and the root is node 0.
    children: dict[int, dict[str, int]] = defaultdict(dict)
    paths, node_count = {}, 0
    for label, tokens in tokens_by_label.items():
        path = [0]
        for token in tokens:
            node_count += 1
            path.append(children[path[-1]].setdefault(token, node_count))
        paths[label] = path[:-1]

    abbreviations: dict[str, str] = {}
    use_counts = Counter(label for label in tokens_by_label if len(label) <= max_length)
    for label, tokens in tokens_by_label.items():
        if len(label) <= max_length:
            abbreviations[label] = label
            continue
        branch_indices = [index for index, node in enumerate(paths[label]) if len(children[node]) > 1]
        text = _abbreviate_tokens(tokens, branch_indices, max_length)
        use_counts[text] += 1
        abbreviations[label] = text if use_counts[text] == 1 else f"{text} ({use_counts[text]})"
    return [abbreviations[label] for label in labels]


def _abbreviate_tokens(tokens: list[str], branch_indices: list[int], max_length: int) -> str:
    """Keep the first token and those at which another label differs, then the item text, then the stem."""
    item_start = next((index for index in branch_indices if len("".join(tokens[:index])) >= _MIN_STEM_LENGTH), 0)
    kept_indices, remaining_length = set(), max_length - 3
    for candidates in [0], branch_indices[::-1], range(item_start, len(tokens)), range(item_start):
        for index in candidates:
            if index not in kept_indices:
                if len(tokens[index]) > remaining_length:
                    break
                kept_indices.add(index)
                remaining_length -= len(tokens[index])
    parts: list[str] = []
    for index, token in enumerate(tokens):
        if index in kept_indices:
            parts.append(token)
        elif index - 1 in kept_indices:
            parts[-1] = f"{parts[-1].rstrip()}{_ELLIPSIS} "
    return "".join(parts).rstrip()
