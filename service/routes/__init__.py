"""The routes, a group to a module. The first that matches a request takes it."""

from . import contexts, graphs, jobs, page, runs, server, tensors

_GROUPS = (runs, graphs, contexts, jobs, tensors, server, page)
ROUTES = [route for group in _GROUPS for route in group.routes]
