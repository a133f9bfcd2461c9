"""One Hoeffding tree as a shared model. Its parts are its leaves."""
