"""Hoeffding trees and streaming evaluation."""
