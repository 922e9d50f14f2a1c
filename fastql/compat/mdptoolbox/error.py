"""What is raised for a model that is not valid."""


class Error(Exception):
    default_msg = "the model is not valid"

    def __init__(self, msg: str | None = None) -> None:
        self.message = msg or self.default_msg
        super().__init__(self.message)


class InvalidError(Error):
    """Shapes disagree, or an entry is not a number."""


class NonNegativeError(Error):
    default_msg = "a transition probability is negative"


class SquareError(Error):
    default_msg = "a transition matrix is not square"


class StochasticError(Error):
    default_msg = "a row of a transition matrix does not sum to 1"
