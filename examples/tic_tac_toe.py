"""Learns tic-tac-toe against a random opponent, from a simulator whose states are not listed."""

import fastql as fq

LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)


def free(board):
    return [cell for cell in range(9) if board[cell] == "."]


def marked(board, cell, mark):
    return board[:cell] + mark + board[cell + 1 :]


def has_won(board, mark):
    return any(board[a] == board[b] == board[c] == mark for a, b, c in LINES)


def step(board, cell, rng):
    """X's move, and then O's reply."""
    board = marked(board, cell, "X")
    if has_won(board, "X") or not free(board):
        return board, float(has_won(board, "X")), True
    board = marked(board, rng.choice(free(board)), "O")
    return board, -float(has_won(board, "O")), has_won(board, "O")


game = fq.Simulator(step, start="." * 9, actions=range(9), available=free, gamma=1)
result = fq.learn(game, episodes=60_000, rng=0)
totals = fq.simulate(game, result, episodes=2000, rng=1).totals
print(f"{len(result.states):,} boards met; X opens in cell {result.act('.' * 9)}")
print(f"it wins {(totals > 0).mean():.1%} of games, and loses {(totals < 0).mean():.1%}")
