def explain(examination):
    raise NotImplementedError
