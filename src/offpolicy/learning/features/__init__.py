"""The learning problem of a log whose contexts are features, which linear and direct learners share."""
