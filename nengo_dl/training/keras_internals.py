"""Every private name of Keras that training needs. A test names each of them."""

import keras


def take_restored_epoch(model: keras.Model) -> int | None:
    """The epoch that ``BackupAndRestore`` has found, which holds for one fit only."""
    epoch, model._initial_epoch = model._initial_epoch, None
    return epoch


def excluded_from_decay(optimizer: keras.Optimizer, variable: keras.Variable) -> bool:
    """Whether ``exclude_from_weight_decay`` covers ``variable``."""
    return bool(optimizer._is_excluded_from_weight_decay(variable))


def built_on(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """The variables that ``optimizer`` trains; none before it is built."""
    return list(optimizer._trainable_variables)
