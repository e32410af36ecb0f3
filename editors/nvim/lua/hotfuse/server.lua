-- Runs the server's commands, which docs/protocol.md describes.
local M = {}

local START_TIMEOUT_MS = 5000

function M.tell(message, level)
  vim.notify("hotfuse: " .. message, level)
end

--- Starts a server for the current folder, and waits until it is ready.
local function start()
  local config = vim.tbl_extend("force", vim.lsp.config.hotfuse, { root_dir = vim.fn.getcwd() })
  local id = vim.lsp.start(config, { attach = false })
  local client = id and vim.lsp.get_client_by_id(id)
  if not client then
    return nil
  end
  local is_ready = vim.wait(START_TIMEOUT_MS, function()
    return client.initialized
  end)
  return is_ready and client or nil
end

--- The buffer's own client. Failing that, any of hotfuse's clients, or a new one.
function M.client(buffer)
  return vim.lsp.get_clients({ name = "hotfuse", bufnr = buffer })[1]
    or vim.lsp.get_clients({ name = "hotfuse" })[1]
    or start()
end

--- Sends a command to one client's server. An error is shown unless `on_error` deals with it.
---@param on_result? fun(result: any, client: vim.lsp.Client)
---@param on_error? fun(error: table): boolean true if the error has been dealt with
function M.send(client, command, argument, on_result, on_error)
  local params = { command = "hotfuse." .. command, arguments = { argument } }
  client:request("workspace/executeCommand", params, function(error, result)
    if error then
      if not (on_error and on_error(error)) then
        M.tell(error.message, vim.log.levels.ERROR)
      end
    elseif on_result then
      on_result(M.given(result), client)
    end
  end)
end

--- Runs a command for the folder of the current buffer, unless `argument` has a `uri`.
function M.run(command, argument, on_result, on_error)
  local client = M.client(0)
  if not client then
    M.tell("the server does not start; see :checkhealth hotfuse", vim.log.levels.ERROR)
    return
  end
  local with_uri = vim.tbl_extend("keep", argument, { uri = vim.uri_from_bufnr(0) })
  M.send(client, command, with_uri, on_result, on_error)
end

--- Reads the files that the server has written into their buffers.
function M.read_changed_files()
  -- Without a buffer's number, :checktime skips the hidden buffers.
  for _, loaded in ipairs(vim.fn.getbufinfo({ bufloaded = 1 })) do
    pcall(vim.cmd.checktime, tostring(loaded.bufnr))
  end
end

--- Turns JSON's null into nil. Some versions of Neovim decode null as `vim.NIL`, which is true.
function M.given(value)
  return value ~= vim.NIL and value or nil
end

return M
