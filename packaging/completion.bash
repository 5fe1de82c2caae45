# Bash completion for brickcache and brickcached. It reads their --help, so it cannot fall behind.

_brickcache() {
  local program=$1 current=$2 previous=$3 word help subcommand=() choices
  [[ $program == */* ]] && program=${program/#\~/$HOME}
  help=$("$program" --help 2>/dev/null)
  choices=$(sed -n '/^Subcommands:/,$s/^  \([a-z]\+\) .*/\1/p' <<<"$help")
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if grep -qxF -e "$word" <<<"$choices"; then
      subcommand=("$word")
      help=$("$program" "$word" --help 2>/dev/null)
      break
    fi
  done

  if [[ $current == -* ]]; then
    choices=$(grep -oP '^  (-\w,)?\K--[a-z-]+' <<<"$help")
  elif [[ $previous == --device ]]; then
    choices="auto host cuda"
  elif [[ $previous =~ ^--[a-z-]+$ && $help =~ $'\n  '$previous\ [^\ ]*\{([a-z0-9,-]+)\} ]]; then
    choices=${BASH_REMATCH[1]//,/ }
  elif ((${#subcommand[@]} > 0)) || [[ $previous == --* ]]; then
    choices= # The shell then offers files.
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}

complete -o default -F _brickcache brickcache brickcached
