-- Sets up the language server, the heat highlights and :Hotfuse. See :help hotfuse.
local M = {}

---@class hotfuse.Options
---@field cmd? string[]
---@field settings? table
---@field heat? boolean
---@field hints? boolean
---@field autotune? { goal?: "time"|"memory", budget?: number }

local DEFAULTS = { cmd = { "hotfuse", "server" }, heat = true, hints = true, autotune = {} }

--- A function that loads its module only when it is called, which keeps startup quick.
local function lazily(module, name)
  return function(argument)
    require("hotfuse." .. module)[name](argument)
  end
end

--- A function that runs a command of the server, and ignores the result.
local function on_server(command)
  return function()
    require("hotfuse.server").run(command, {})
  end
end

local subcommands = {
  apply = lazily("tuning", "apply"),
  autotune = lazily("tuning", "run"),
  cancel = on_server("cancel"),
  compare = lazily("loop", "compare"),
  hotspots = lazily("hotspots", "list"),
  next = lazily("hotspots", "next"),
  onnx = lazily("onnx", "open"),
  previous = lazily("hotspots", "previous"),
  profile = lazily("profile", "pick"),
  record = lazily("loop", "record"),
  report = on_server("showReport"),
  result = lazily("tuning", "show"),
  tune = lazily("tune", "open"),
  undo = lazily("tuning", "undo"),
  verify = lazily("loop", "verify"),
}

--- Completes the name of a subcommand, and then its argument.
local function complete(lead, line)
  local name = line:match("^%s*%S+%s+(%S+)%s")
  if name and name ~= "hotspots" then
    return vim.fn.getcompletion(lead, "file")
  end
  local words = name and require("hotfuse.hotspots").lists or vim.tbl_keys(subcommands)
  return vim.fn.sort(vim.tbl_filter(function(word)
    return vim.startswith(word, lead)
  end, words))
end

local function dispatch(command)
  local name, argument = command.args:match("^(%S*)%s*(.-)%s*$")
  local run = subcommands[name]
  if not run then
    local message = ("no subcommand %q; see :help :Hotfuse"):format(name)
    require("hotfuse.server").tell(message, vim.log.levels.ERROR)
    return
  end
  run(argument ~= "" and argument or nil)
end

---@param options? hotfuse.Options
function M.setup(options)
  options = vim.tbl_extend("keep", options or {}, DEFAULTS)
  M.options = options
  local heat = require("hotfuse.heat")
  vim.lsp.config("hotfuse", {
    cmd = options.cmd,
    filetypes = { "python" },
    root_markers = { "hotfuse.toml", "pyproject.toml", ".git" },
    init_options = options.settings,
    capabilities = { experimental = { hotfuse = { didChange = true, tuningProgress = true } } },
    handlers = {
      ["hotfuse/didChange"] = function(_, _, context)
        heat.refresh_all(context.client_id)
        require("hotfuse.profile").announce(context.client_id)
      end,
      ["hotfuse/tuningProgress"] = function(_, progress)
        require("hotfuse.tuning").show_progress(progress)
      end,
    },
    on_attach = function(client, buffer)
      if options.heat then
        heat.attach(client, buffer)
      end
      if options.hints then
        vim.lsp.inlay_hint.enable(true, { bufnr = buffer })
      end
    end,
  })
  vim.lsp.enable("hotfuse")
  local group = vim.api.nvim_create_augroup("hotfuse.progress", {})
  vim.api.nvim_create_autocmd("LspProgress", { group = group, callback = lazily("loop", "show_progress") })
  vim.api.nvim_create_user_command("Hotfuse", dispatch, { nargs = "+", complete = complete })
end

--- The name of the loaded profile, for a status line. Without a profile, the empty string.
function M.status()
  return require("hotfuse.profile").label
end

return M
