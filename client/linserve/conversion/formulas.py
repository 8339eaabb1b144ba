"""The design matrix of a formula, as patsy, formulaic or tabmat built it."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from linserve.conversion.algebra import Column, Polynomial, cannot_import, combined, product

MOST_POWER = 20
_REMEDY = "A formula may have columns, C(), I() of sums and powers, and their interactions."


class Design:
    """`features` has a polynomial for each column of the matrix."""

    def __init__(self, spec: Any, zero_for_blank: bool = False, missing_level: str = "") -> None:
        """The options are glum's: whether a blank has no level, and the name of one that it has."""
        self.columns: list[Column] = []
        self._zero_for_blank, self._missing_level = zero_for_blank, missing_level
        terms = self._of_patsy(spec) if hasattr(spec, "factor_infos") else self._of_formulaic(spec)
        # In an interaction, the first factor varies fastest.
        self.features = [
            product(*parts) for factors in terms for parts in itertools.product(*reversed(factors))
        ]

    def column(self, name: str) -> Column:
        if not (found := [column for column in self.columns if column.name == name]):
            self.columns.append(Column(len(self.columns), name))
        return found[0] if found else self.columns[-1]

    def _of_patsy(self, spec: Any) -> Iterator[list[list[Polynomial]]]:
        for subterm in itertools.chain.from_iterable(spec.term_codings.values()):
            yield [
                self._coded(factor.name(), spec.factor_infos[factor].categories, coding.matrix)
                if (coding := subterm.contrast_matrices.get(factor))
                else [self._number(factor.name())]
                for factor in subterm.factors
            ]

    def _of_formulaic(self, spec: Any) -> Iterator[list[list[Polynomial]]]:
        # glum keeps its intercept apart, as a term with no column.
        for scoped in (own for term in spec.structure if term.columns for own in term.scoped_terms):
            factors: list[list[Polynomial]] = [[{(): float(scoped.scale)}]]
            for own in scoped.factors:
                code = own.factor.expr
                state = spec.encoder_state.get(code, (None, {}))[1]
                # A name in backticks has lost them.
                code = f"Q({code!r})" if own.factor.factor.eval_method.name == "LOOKUP" else code
                if "contrasts" in state:
                    matrix = state["contrasts"].get_coding_matrix(own.reduced).to_numpy()
                    factors.append(self._coded(code, state["categories"], matrix))
                elif "categories" in state:
                    factors.append(self._of_tabmat(code, state)[own.reduced :])
                else:
                    factors.append([self._number(code)])
            yield factors

    def _of_tabmat(self, code: str, state: dict[str, Any]) -> list[Polynomial]:
        levels = [level for level in state["categories"] if level != self._missing_level]
        has_missing = state.get("add_missing_category", False)
        return glum_indicators(self._category(code), levels, has_missing, self._zero_for_blank)

    def _coded(self, code: str, levels: Sequence[Any], matrix: Any) -> list[Polynomial]:
        """`matrix` is levels × features. statsmodels has no answer for a blank."""
        column = self._category(code)
        column.takes_blank = column.takes_unseen = False
        indicators = list(map(column.indicator, levels))
        return [
            combined(pair for pair in zip(weights, indicators, strict=True) if pair[0])
            for weights in matrix.T.tolist()
        ]

    def _category(self, code: str) -> Column:
        match _parsed(code):
            case ast.Call(func=ast.Name("C"), args=[node, *_]) | node:
                if (name := _column_name(node)) is not None:
                    return self.column(name)
        raise cannot_import(f"the term {code}", _REMEDY)

    def _number(self, code: str) -> Polynomial:
        def value(node: ast.expr) -> Polynomial:
            if (name := _column_name(node)) is not None:
                return self.column(name).number()
            match node:
                case ast.Constant(int() | float() as number):
                    return {(): float(number)}
                case ast.Call(func=ast.Name("I"), args=[inner]):
                    return value(inner)
                case ast.UnaryOp(ast.USub(), inner):
                    return combined([(-1, value(inner))])
                case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
                    sign = 1 if isinstance(operator, ast.Add) else -1
                    return combined([(1, value(left)), (sign, value(right))])
                case ast.BinOp(left, ast.Mult(), right):
                    return product(value(left), value(right))
                case ast.BinOp(left, ast.Div(), ast.Constant(int() | float() as number)):
                    return combined([(1 / number, value(left))])
                case ast.BinOp(left, ast.Pow(), ast.Constant(int() as n)) if n <= MOST_POWER:
                    return product(*[value(left)] * n)
            raise cannot_import(f"the term {code}", _REMEDY)

        return value(_parsed(code))


def glum_indicators(
    column: Column, levels: Sequence[Any], has_missing: bool, zero_for_blank: bool
) -> list[Polynomial]:
    """One for each level, and then for a blank if it is one. glum refuses an unseen level."""
    column.takes_unseen = False
    column.takes_blank = column.knows_blank = bool(has_missing) or zero_for_blank
    return [*map(column.indicator, levels), *[column.is_blank] * bool(has_missing)]


def plain_name(code: str) -> str | None:
    """The column that a formula's response is, if it is no more than a column."""
    return _column_name(_parsed(code)) if "(" in code else code


def _parsed(code: str) -> ast.expr:
    """Nothing is evaluated. formulaic quotes a name with backticks, and patsy with Q()."""
    pieces = code.split("`")
    pieces[1::2] = [f"Q({name!r})" for name in pieces[1::2]]
    try:
        return ast.parse("".join(pieces), mode="eval").body
    except SyntaxError:
        raise cannot_import(f"the term {code}", _REMEDY) from None


def _column_name(node: ast.expr) -> str | None:
    match node:
        case ast.Name(name) | ast.Call(func=ast.Name("Q"), args=[ast.Constant(str() as name)]):
            return name
    return None
