"""The routes, a group to a module. The first that matches a request takes it."""

from . import contexts, graphs, runs, server

ROUTES = [route for group in (runs, graphs, contexts, server) for route in group.routes]
